"""A capture that is told afterwards which arrays were its inputs.

The call runs on the caller's own Tensors, so that it is an eager call in every way. To the capture
they are all state. Once it is known which of them may be replaced, their views are moved over.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from types import FrameType, FunctionType
from typing import Any

from ..autograd.graph import Node, history, walk
from ..kernels.storage import Array
from ..tensor import Tensor, logits_of
from .ir.capture import Capture
from .ir.graph import Buffer, Graph, View
from .purity.reach import Refusal


class Tape(Capture):
    def __init__(self) -> None:
        super().__init__()
        self.walked = False  # whether a backward pass ran
        self.finished: set[int] = set()  # the serials of the results that one is through with
        self.logits_wanted: list[Tensor] = []  # of these Tensors, which are older than the call
        self._moves: dict[Buffer, list[tuple[View, Buffer]]] = {}

    def record(self, *call: Any, **options: Any) -> None:
        """The purity check's hook is off meanwhile: it would slow this code and learn nothing."""
        hook = sys.getprofile()
        if not isinstance(hook, FunctionType):
            return super().record(*call, **options)
        sys.setprofile(None)
        try:
            super().record(*call, **options)
        finally:
            sys.setprofile(hook)

    def on_call(self, frame: FrameType) -> None:
        """Note the two places where the engine looks back at how a Tensor was made."""
        if self.obstacle is not None:
            raise Refusal(self.obstacle)
        if frame.f_code is logits_of.__code__:
            if not self.made((tensor := frame.f_locals["probabilities"])._array):
                self.logits_wanted.append(tensor)
        elif frame.f_code is walk.__code__:
            self.walked = True
            given = frame.f_locals
            nodes: list[Node] = history(given["root"])
            targets = given["targets"]
            skips_a_leaf = targets and any(x._op is None and x not in targets for x in nodes)
            if not (given["create_graph"] or skips_a_leaf):
                self.finished.update(node._serial for node in nodes)

    def touch(self, arrays: Sequence[Array]) -> None:
        for array in arrays:
            self._view(array)

    def state(self) -> list[Array]:
        """The owner of each storage that the call used but did not make."""
        return [buffer.array for buffer in self._touched if buffer.array is not None]

    def graph_of(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Graph:
        places = [self._view(array) for array in inputs]
        buffers = tuple(Buffer("input", place.shape, place.dtype, 0) for place in places)
        for place, buffer in zip(places, buffers, strict=True):
            self._moves.setdefault(place.buffer, []).append((place, buffer))
        self._code = [instruction.with_views(self._moved) for instruction in self._code]
        return self._graph(buffers, outputs)

    def _view(self, array: Array) -> View:
        return self._moved(super()._view(array))

    def _moved(self, view: View) -> View:
        if view.buffer not in self._moves or 0 in view.shape:
            return view
        for place, buffer in self._moves[view.buffer]:
            whole = View.whole(buffer)
            start = view.offset - place.offset
            if place.strides == whole.strides:
                if 0 <= start < buffer.dtype.itemsize * math.prod(buffer.shape):
                    return view._replace(buffer=buffer, offset=start)
            elif view == place:
                return whole
            elif view == place.spread(place.shape):
                return whole.spread(place.shape)
        raise Refusal("it takes a view of an array argument that is not contiguous")

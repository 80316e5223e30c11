"""A capture that is told afterwards which arrays were its inputs.

The call runs on the caller's own Tensors, so that it is an eager call in every way. To the capture
they are all state. Once it is known which of them may be replaced, their views are moved over.
"""

from __future__ import annotations

import sys
from types import FrameType, FunctionType
from typing import Any

from ..autograd.graph import Node, history, walk
from ..tensor import Tensor, logits_of
from .ir.capture import Capture
from .purity.reach import Refusal


class Tape(Capture):
    def __init__(self) -> None:
        super().__init__()
        self.walked = False  # whether a backward pass ran
        self.finished: set[int] = set()  # the serials of the results that one is through with
        self.logits_wanted: list[Tensor] = []  # of these Tensors, which are older than the call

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

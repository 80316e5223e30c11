"""The table that `Module.summary` returns."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..state import is_checked
from ..tensor import Tensor, evaluating, layer_watcher, no_grad, setting

Module = Any  # its file imports this one


class _BareText(str):
    """Text that a prompt or a notebook shows as it is, without quotes and escapes."""

    __repr__ = str.__str__


def blank_inputs(
    model: Module, row_shapes: Sequence[Sequence[int]], rows: int, dtype: DTypeLike
) -> list[Tensor]:
    """A batch of zeros for each shape. With no shapes, one batch as wide as the first layer."""
    if not row_shapes:
        names = "n_in", "n_features"
        widths = [
            getattr(m, name) for m in model.modules() for name in names if is_checked(m, name)
        ]
        if not widths:
            raise ValueError("no layer tells the input's width: give the shape of one row")
        row_shapes = [widths[:1]]
    for shape in row_shapes:
        if not isinstance(shape, tuple | list) or not all(isinstance(n, Integral) for n in shape):
            raise ValueError(f"give the shape of one row, such as (28, 28) or (4,), not {shape!r}")
    return [Tensor(np.zeros((rows, *shape), dtype)) for shape in row_shapes]


def summarise(model: Module, input_shapes: Sequence[Sequence[int]]) -> str:
    try:
        shapes = _output_shapes(model, input_shapes)
    except (ValueError, TypeError, IndexError):
        if input_shapes:
            raise
        shapes = {}  # the guessed shape was wrong, but the counts still stand

    # A parameter counts for the innermost Module on its path, so a shared one counts once.
    modules = dict(model.named_modules())
    counts = dict.fromkeys(modules, 0)
    for path, parameter in model.named_parameters():
        while path not in modules:
            path = path.rpartition(".")[0]
        counts[path] += math.prod(parameter.shape)

    rows = [("Layer", "Type", "Output shape", "Parameters")]
    rows += [
        (path or "(model)", type(module).__name__, shapes.get(id(module), "?"), f"{counts[path]:,}")
        for path, module in modules.items()
        if counts[path] or len(module.modules()) == 1
    ]
    a, b, c, d = (max(map(len, column)) for column in zip(*rows, strict=True))
    header, *lines = (f"{w:<{a}}  {x:<{b}}  {y:<{c}}  {z:>{d}}" for w, x, y, z in rows)
    rule = "-" * len(header)
    total = sum(counts.values())
    frozen = sum(math.prod(p.shape) for p in model.parameters() if not p.requires_grad)
    footer = f"{total:,} parameters: {total - frozen:,} trainable, {frozen:,} frozen"
    if not shapes:
        footer += "\nFor output shapes, give the shape of one row of each input: summary((28, 28))"
    return _BareText("\n".join([header, rule, *lines, rule, footer]))


def _output_shapes(model: Module, input_shapes: Sequence[Sequence[int]]) -> dict[int, str]:
    """Run the model on zeros, and note what each Module returns."""
    rows = 2
    shapes: dict[int, str] = {}

    def describe(output: Any) -> str:
        if isinstance(output, tuple | list):
            return ", ".join(map(describe, output))
        if not isinstance(output, Tensor):
            return type(output).__name__
        return str((None, *output.shape[1:]) if output.shape[:1] == (rows,) else output.shape)

    def note(module: Module, output: Any) -> None:
        shapes.setdefault(id(module), describe(output))

    with no_grad(), setting(evaluating, True), setting(layer_watcher, note):
        try:
            model(*blank_inputs(model, input_shapes, rows, np.float32))
        except (TypeError, IndexError):  # it looks codes up
            model(*blank_inputs(model, input_shapes, rows, np.int64))
    return shapes

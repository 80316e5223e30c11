"""Python values as strict JSON. What JSON lacks becomes an object whose tag begins with "$"."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ..kernels.storage import Array
from ..nn.losses import LOSSES
from ..tensor import Tensor


def encode(value: Any, arrays: dict[str, Array]) -> Any:
    """`value` for JSON. The arrays in it are moved to `arrays`, under running numbers."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [encode(item, arrays) for item in value]
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: encode(item, arrays) for key, item in value.items()}
        return {"$items": encode(list(value.items()), arrays)}
    if callable(value):
        function = value.func if isinstance(value, partial) and not value.args else value
        for name, loss in LOSSES.items():
            if function is loss:
                return {"$loss": name, "options": encode(getattr(value, "keywords", {}), arrays)}
        return {"$code": getattr(function, "__name__", type(function).__name__)}
    array = value.numpy() if isinstance(value, Tensor) else np.asarray(value)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"cannot save {value!r}: it is neither plain data nor an array of numbers")
    name = str(len(arrays))
    arrays[name] = array.astype(np.float64) if array.dtype.char in "eg" else array
    return {"$array": name}


class NeedsCode(ValueError):
    """The value holds a function of the user's, of which a file keeps only the name."""


def decode(value: Any, arrays: Mapping[str, Array]) -> Any:
    """The inverse of `encode`, with lists for tuples."""
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "$float" in value:
        return float(value["$float"])
    if "$items" in value:
        return dict(decode(value["$items"], arrays))
    if "$array" in value:
        return arrays[value["$array"]]
    if "$loss" in value:
        loss, options = LOSSES[value["$loss"]], decode(value["options"], arrays)
        return partial(loss, **options) if options else loss
    if "$code" in value:
        raise NeedsCode(value["$code"])
    return {key: decode(item, arrays) for key, item in value.items()}

"""Python values as strict JSON. What JSON lacks becomes an object whose tag begins with "$"."""

import math
from collections.abc import Mapping
from functools import partial
from inspect import getmembers, isfunction
from typing import Any

import numpy as np

from ..arguments import check_choice
from ..kernels.storage import Array
from ..nn.losses import LOSSES
from ..tensor import Tensor
from .file import CODES

# Tensor's own methods, such as `Tensor.sin`, which a model may use as activations.
_OPS = {name: op for name, op in getmembers(Tensor, isfunction) if not name.startswith("_")}


def encode(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    """`value` for JSON. Its arrays go to `arrays`, uncopied, under names that begin with `name`."""
    if isinstance(value, np.bool_ | np.integer | np.floating):
        value = float(value) if isinstance(value, np.floating) else value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        items = [encode(item, f"{name}.{index}", arrays) for index, item in enumerate(value)]
        return items if isinstance(value, list) else {"$tuple": items}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: encode(item, f"{name}.{key}", arrays) for key, item in value.items()}
        return {"$items": encode([list(item) for item in value.items()], name, arrays)}
    if isinstance(value, np.dtype):
        return value.name
    if callable(value):
        function = value.func if isinstance(value, partial) and not value.args else value
        for loss_name, loss in LOSSES.items():
            if function is loss:
                options = encode(getattr(value, "keywords", {}), name, arrays)
                return {"$loss": loss_name, "options": options}
        for op_name, op in _OPS.items():
            if value is op:
                return {"$op": op_name}
        return {"$code": getattr(function, "__name__", type(function).__name__)}
    return _encode_array(value, name, arrays)


def _encode_array(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    array = value.raw if isinstance(value, Tensor) else np.asarray(value)
    kind, shape = array.dtype.kind, array.shape
    if np.ma.isMaskedArray(value) or kind == "V" or (kind == "O" and not shape):
        raise TypeError(f"cannot save {name}: {value!r:.60} is not plain data or a plain array")
    if kind in "OTU":
        items = encode(array.ravel().tolist(), name, arrays)
        return {"$text" if kind == "U" else "$objects": items, "shape": shape}
    while name in arrays:  # keys may hold dots
        name += "_"
    if array.dtype in CODES:
        arrays[name] = array
        return {"$array": name}
    arrays[name] = (
        np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    )  # dates, float16 and so on
    return {"$array": name, "dtype": array.dtype.str, "shape": shape}


class NeedsCode(ValueError):
    """The value holds a function of the user's, of which a file keeps only the name."""


def decode(value: Any, arrays: Mapping[str, Array]) -> Any:
    """The inverse of `encode`. A Tensor comes back as an array, and a dtype as its name."""
    match value:
        case list():
            return [decode(item, arrays) for item in value]
        case {"$float": text}:
            return float(text)
        case {"$tuple": items}:
            return tuple(decode(items, arrays))
        case {"$items": items}:
            return dict(decode(items, arrays))
        case {"$array": name, "dtype": dtype, "shape": shape}:
            check_choice("the kind of an array's dtype", np.dtype(dtype).kind, tuple("iufcmMS"))
            return arrays[name].view(dtype).reshape(shape)
        case {"$text": items, "shape": shape}:
            return np.array(items, str).reshape(shape)
        case {"$array": name}:
            return arrays[name]
        case {"$objects": items, "shape": shape}:
            return np.fromiter(decode(items, arrays), object).reshape(shape)
        case {"$loss": name, "options": options}:
            return partial(LOSSES[name], **decode(options, arrays)) if options else LOSSES[name]
        case {"$op": name}:
            return _OPS[name]
        case {"$code": name}:
            raise NeedsCode(name)
        case dict():
            return {key: decode(item, arrays) for key, item in value.items()}
    return value

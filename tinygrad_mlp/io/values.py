"""Python values as strict JSON. What JSON lacks becomes an object whose tag begins with "$"."""

import math
from collections.abc import Mapping
from datetime import date, datetime
from functools import partial
from inspect import getmembers, isfunction
from typing import Any

import numpy as np

from ..arguments import check_choice
from ..kernels.storage import Array
from ..nn.losses import LOSSES, builtin_name
from ..tensor import Tensor
from .file import CODES

# Tensor's own methods, such as `Tensor.sin`, which a model may use as activations.
OPS = {name: op for name, op in getmembers(Tensor, isfunction) if not name.startswith("_")}


class NeedsCode(ValueError):
    """The value holds a function of the user's, of which a file keeps only the name."""


class Codec:
    """Turns values into JSON and back. Their arrays are kept in `arrays`, and are not copied."""

    def __init__(self, arrays: dict[str, Array] | None = None) -> None:
        self.arrays = {} if arrays is None else arrays

    def encode(self, value: Any, name: str = "") -> Any:
        """`name` says where the value is. The names of its arrays begin with it."""
        match value:
            case float() | np.floating():
                return float(value) if math.isfinite(value) else {"$float": str(value)}
            case None | str() | int():
                return value
            case np.bool_() | np.integer():
                return value.item()
            case list():
                return [self.encode(item, f"{name}.{index}") for index, item in enumerate(value)]
            case tuple():
                return {"$tuple": self.encode(list(value), name)}
            case Mapping() if all(isinstance(key, str) and key[:1] != "$" for key in value):
                return {key: self.encode(item, f"{name}.{key}") for key, item in value.items()}
            case Mapping():
                return {"$items": self.encode([list(item) for item in value.items()], name)}
            case date():
                return {"$datetime" if isinstance(value, datetime) else "$date": value.isoformat()}
            case np.dtype():
                return {"$dtype": value.str}
            case np.generic():
                return {"$scalar": self._encode_array(np.asarray(value), name)}
            case type() if issubclass(value, np.number):
                return {"$dtype": np.dtype(value).str}
        if callable(value):
            return self._encode_function(value, name)
        return self._encode_array(value, name)

    def _encode_function(self, function: Any, name: str) -> Any:
        if (loss := builtin_name(function)) is not None:
            return {"$loss": loss, "options": self.encode(getattr(function, "keywords", {}), name)}
        for op_name, op in OPS.items():
            if function is op:
                return {"$op": op_name}
        function = getattr(function, "func", function)
        return {"$code": getattr(function, "__name__", type(function).__name__)}

    def _encode_array(self, value: Any, name: str) -> Any:
        array = value.raw if isinstance(value, Tensor) else np.asarray(value)
        kind, shape = array.dtype.kind, array.shape
        if np.ma.isMaskedArray(value) or kind == "V" or (kind == "O" and not shape):
            raise TypeError(f"cannot save {name}: {value!r:.60} is not plain data or a plain array")
        if kind in "OTU":
            items = self.encode(array.ravel().tolist(), name)
            return {"$text" if kind == "U" else "$objects": items, "shape": shape}
        while name in self.arrays:  # keys may hold dots
            name += "_"
        if array.dtype in CODES:
            self.arrays[name] = array
            return {"$array": name}
        self.arrays[name] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return {"$array": name, "dtype": array.dtype.str, "shape": shape}

    def decode(self, value: Any) -> Any:
        """The inverse of `encode`. A Tensor comes back as an array."""
        match value:
            case list():
                return [self.decode(item) for item in value]
            case {"$float": text}:
                return float(text)
            case {"$tuple": items}:
                return tuple(self.decode(items))
            case {"$items": items}:
                return dict(self.decode(items))
            case {"$date": text}:
                return date.fromisoformat(text)
            case {"$datetime": text}:
                return datetime.fromisoformat(text)
            case {"$dtype": text}:
                return np.dtype(text)
            case {"$scalar": array}:
                return self.decode(array)[()]
            case {"$array": name, "dtype": dtype, "shape": shape}:  # dates, float16 and so on
                check_choice("the kind of an array's dtype", np.dtype(dtype).kind, tuple("iufcmMS"))
                return self.arrays[name].view(dtype).reshape(shape)
            case {"$array": name}:
                return self.arrays[name]
            case {"$text": items, "shape": shape}:
                return np.array(items, str).reshape(shape)
            case {"$objects": items, "shape": shape}:
                return np.fromiter(self.decode(items), object).reshape(shape)
            case {"$loss": name, "options": options}:
                return partial(LOSSES[name], **self.decode(options)) if options else LOSSES[name]
            case {"$op": name}:
                return OPS[name]
            case {"$code": name}:
                raise NeedsCode(name)
            case dict():
                return {key: self.decode(item) for key, item in value.items()}
        return value

"""An estimator as a description, and back: the state that a pickle would hold, as plain data.

Only the library's own classes are built, and no function is looked up by a name in the file.
"""

from typing import Any

import numpy as np

from ..arguments import check_number
from ..kernels.storage import Array
from ..nn import Module
from ..pickling import VERSION, Picklable, unpickle
from ..tensor import Tensor
from ..training import Callback
from .file import Description
from .values import Codec


def is_estimator(source: object) -> bool:
    return isinstance(source, Picklable) and hasattr(source, "get_params")


def own_model(estimator: Any) -> Module | None:
    """The estimator's model, if it holds the user's code. It is then saved as any such model is."""
    model = getattr(estimator, "model_", None)
    return model if isinstance(model, Module) and _holds_code(model) else None


def describe_estimator(
    estimator: Any, model: Module | None, arrays: dict[str, Array]
) -> Description:
    """Its `own_model`, and the parameters that are the user's code, are only referred to."""
    code = {name: x for name, x in estimator.get_params(deep=False).items() if _holds_code(x)}
    codec = ObjectCodec(arrays, code | _members(model))
    root = codec.encode(estimator, "estimator")
    return {"kind": "estimator", "state_version": VERSION, "code": list(code), "root": root}


def build_estimator(
    description: Description, model: Module | None, arrays: dict[str, Array], own: dict[str, Any]
) -> Any:
    if unused := own.keys() - description["code"]:
        raise ValueError(f"its estimator has no code to be passed as {', '.join(sorted(unused))}")
    own = {"make_model": _missing_make_model} | own
    if missing := [name for name in description["code"] if name not in own]:
        raise ValueError(
            f"its estimator had your own {missing[0]}, and a file holds no code. "
            f"Pass it again: tm.load(path, {missing[0]}=...)"
        )
    codec = ObjectCodec(arrays, own | _members(model), description["state_version"])
    if not is_estimator(estimator := codec.decode(description["root"])):
        raise ValueError("it holds no estimator")
    return estimator


def _missing_make_model(n_features: int, n_outputs: int) -> Module:
    """Only a fresh fit needs the function, so a file opens without it."""
    raise ValueError("a file holds no code: pass it again, as in tm.load(path, make_model=...)")


def _members(model: Module | None) -> dict[str, Any]:
    named = [] if model is None else [*model.named_modules(), *model.named_tensors()]
    return {f"model.{path}": member for path, member in named}


def _holds_code(value: Any) -> bool:
    try:
        ObjectCodec({}, {}).encode(value)
    except TypeError:
        return True
    return False


class ObjectCodec(Codec):
    """Takes the library's objects too. Those in `given` are only referred to."""

    def __init__(
        self, arrays: dict[str, Array], given: dict[str, Any], version: int = VERSION
    ) -> None:
        super().__init__(arrays)
        self._version = version
        self._objects = dict(given)
        self._keys = {id(value): key for key, value in given.items()}

    def encode(self, value: Any, name: str = "") -> Any:
        if id(value) in self._keys:
            return {"$same_as": self._keys[id(value)]}
        if isinstance(value, Picklable | np.random.RandomState):
            self._keys[id(value)] = key = str(len(self._objects))
            self._objects[key] = value
            return {"$object": key, **self._encode_object(value, name)}
        if type(value) is list and len(value) > 1 and all(isinstance(x, float) for x in value):
            return {"$list": super().encode(np.array(value), name)}  # a learning curve
        return super().encode(value, name)

    def _encode_function(self, function: Any, name: str) -> Any:
        if "$code" in (encoded := super()._encode_function(function, name)):
            raise TypeError(f"cannot save {name}: {function!r:.60} is code. Use pickle")
        return encoded

    def _encode_object(self, value: Any, name: str) -> Description:
        if isinstance(value, np.random.RandomState):
            if (state := value.get_state(legacy=False))["bit_generator"] != "MT19937":
                raise TypeError(f"cannot save {name}: it is not NumPy's usual RandomState")
            return {"class": "RandomState", "state": self.encode(state, name)}
        make, (_, kind, *_), state, _, items = value.__reduce_ex__(2)
        if make is not unpickle or not isinstance(kind, str) or isinstance(value, Callback):
            raise TypeError(f"cannot save {name}: a {type(value).__name__} is code. Use pickle")
        # Figures for each row, and the last batch's gradients, would give training rows away.
        left_out = getattr(value, "per_row_attributes", ())
        state = {key: part for key, part in (state or {}).items() if key not in left_out}
        if isinstance(value, Tensor):
            state["grad"] = None
        entry = {"class": kind, "state": self.encode(state, name)}
        return entry | {"items": self.encode(dict(items), name)} if items else entry

    def decode(self, value: Any) -> Any:
        match value:
            case {"$same_as": key}:
                return self._objects[key]
            case {"$list": array}:
                return self.decode(array).tolist()
            case {"$object": key, "class": "RandomState", "state": state}:
                self._objects[key] = generator = np.random.RandomState(0)
                state = self.decode(state)
                # NumPy does not check the position, and would read past the end of its words.
                check_number("a RandomState's position", state["state"]["pos"], 0, 624, "[]")
                generator.set_state(state)
                return generator
            case {"$object": key, "class": str(kind), "state": state}:
                self._objects[key] = blank = unpickle(self._version, kind)
                if isinstance(blank, Callback):  # a Checkpoint would write where the file says
                    raise ValueError(f"a file cannot hold a {kind}")
                if isinstance(blank, dict):
                    blank.update(self.decode(value["items"]))
                blank.__setstate__(self.decode(state))
                return blank
        return super().decode(value)

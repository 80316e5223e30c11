"""The container: a safetensors file whose metadata holds a versioned JSON description."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..kernels.storage import Array

FilePath = str | os.PathLike[str]
Spec = tuple[str, tuple[int, ...]]  # the name of a dtype, and a shape

VERSION = 1
_KEY = "tinygrad_mlp"
_DTYPES = {"F32": "float32", "F64": "float64", "BOOL": "bool"} | {
    f"{code}{bits}": f"{name}{bits}"
    for code, name in (("I", "int"), ("U", "uint"))
    for bits in (8, 16, 32, 64)
}


def write_atomically(path: FilePath, content: bytes) -> None:
    """Write beside `path`, then rename: whatever happens, it holds the old content or the new."""
    target = Path(os.path.realpath(path))  # a link stays a link
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it exists, and is not a regular file")
    draft = target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


def write(path: FilePath, description: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    from safetensors.numpy import save

    text = json.dumps({"version": VERSION, **description}, allow_nan=False, separators=(",", ":"))
    # safetensors ignores strides, so any other layout would be written wrongly.
    packed = {name: a if a.flags.c_contiguous else a.copy() for name, a in arrays.items()}
    write_atomically(path, save(packed, {_KEY: text}))


class Reader:
    """An open file. Its description and the shapes of its tensors cost no allocation to read."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        text = (handle.metadata() or {}).get(_KEY)
        if text is None:
            raise ValueError("it is a safetensors file, but tm.save did not write it")
        self.description = json.loads(text)
        version = self.description["version"]
        if type(version) is int and version > VERSION:
            raise ValueError(
                f"its format is version {version}, and this release reads up to version "
                f"{VERSION}: upgrade tinygrad_mlp"
            )
        if type(version) is not int or version < 1:
            raise ValueError(f"there is no format version {version!r}")
        self._specs: dict[str, Spec] = {}
        for name in handle.keys():  # noqa: SIM118 (the handle is not a dict)
            stored = handle.get_slice(name)
            if stored.get_dtype() not in _DTYPES:
                raise ValueError(f"{name!r} has the unsupported dtype {stored.get_dtype()}")
            self._specs[name] = _DTYPES[stored.get_dtype()], tuple(stored.get_shape())

    def specs(self, part: str) -> dict[str, Spec]:
        """The tensors whose names begin with `part` and a dot, by the rest of the name."""
        prefix = f"{part}."
        return {k.removeprefix(prefix): v for k, v in self._specs.items() if k.startswith(prefix)}

    def arrays(self, part: str) -> dict[str, Array]:
        return {name: self._handle.get_tensor(f"{part}.{name}") for name in self.specs(part)}


@contextmanager
def reading(path: FilePath) -> Iterator[Reader]:
    """Open a file. Whatever is wrong with its content comes out as a ValueError that names it."""
    from safetensors import SafetensorError, safe_open

    with open(path, "rb") as file:
        start = file.read(9)
    try:
        with safe_open(os.fspath(path), "numpy") as handle:
            yield Reader(handle)
    except SafetensorError as error:
        foreign = start[8:] not in (b"", b"{")  # the header follows its 8-byte length
        cause = "it is not a safetensors file" if foreign else "it is truncated or damaged"
        raise ValueError(f"cannot load {path}: {cause} ({error})") from None
    except (
        json.JSONDecodeError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise ValueError(f"cannot load {path}: its description is damaged ({error!r})") from error
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None

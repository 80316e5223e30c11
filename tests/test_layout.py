"""The lines that hold the package's layers apart. Each check is also shown a planted fault."""

import ast
import re
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import tinygrad_mlp

PACKAGE = Path(tinygrad_mlp.__file__).parent
SOURCES = {
    path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")
}

LAYERS = [  # from the bottom up
    ["arguments", "lazy", "pickling"],
    ["kernels"],
    ["autograd"],
    ["tensor"],
    ["compiler"],
    ["data", "state"],
    ["nn", "optim", "scalar"],
    ["training"],
    ["io"],
    ["__init__"],  # the package's own names, which the top layer may use
    ["estimators", "study", "bench", "datasets"],
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts}
WRITTEN_AS_BY_A_USER = ("nn", "optim", "scalar", "state")

HEAVY = [
    *("matplotlib", "narwhals", "onnx", "pandas", "pooch"),
    *("safetensors", "scipy", "sklearn", "tqdm"),
]


def layer_of(path):
    return path.split("/")[0].removesuffix(".py")


@cache
def nodes(source, kinds):
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, kinds)]


def imports(path, source):
    """The parts of each name of ours that a file imports, inside functions too."""
    package = ".".join(["tinygrad_mlp", *path.split("/")[:-1]])
    for node in nodes(source, ast.Import | ast.ImportFrom):
        prefix = ""
        if isinstance(node, ast.ImportFrom):
            prefix = resolve_name("." * node.level + (node.module or ""), package) + "."
        for alias in node.names:
            top, *parts = (prefix + alias.name).split(".")
            if top == "tinygrad_mlp":
                yield parts


def file_of(parts, sources):
    for end in range(len(parts), -1, -1):
        for path in ("/".join(parts[:end]) + ".py", "/".join([*parts[:end], "__init__.py"])):
            if path in sources:
                return path


def upward_imports(sources):
    for path, source in sources.items():
        own = layer_of(path)
        for parts in imports(path, source):
            other = layer_of(file_of(parts, sources))
            if own != "__init__" and LEVELS[other] > LEVELS[own]:
                yield path, ".".join(parts)
            if own != "kernels" and {"extension", "native", "_native"} & set(parts):
                yield path, ".".join(parts)


def circles(sources):
    graph = {
        path: {file_of(parts, sources) for parts in imports(path, source)} - {path}
        for path, source in sources.items()
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        yield error.args[1]


def is_private(name):
    return isinstance(name, str) and re.fullmatch(r"_[a-zA-Z]\w*", name)


def members(source):
    """The names of the methods, class variables, slots and attributes that a file defines."""
    for cls in nodes(source, ast.ClassDef):
        for node in cls.body:
            if isinstance(node, ast.FunctionDef):
                yield node.name
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                for part in ast.walk(node):
                    yield getattr(part, "id", None) or getattr(part, "value", None)
    for node in nodes(source, ast.Attribute):
        if isinstance(node.ctx, ast.Store) and getattr(node.value, "id", None) == "self":
            yield node.attr


def private_names_of_others(sources):
    defined = {}
    for path, source in sources.items():
        for name in filter(is_private, members(source)):
            defined.setdefault(name, set()).add(layer_of(path))
    for path, source in sources.items():
        used = {node.attr for node in nodes(source, ast.Attribute)}
        used |= set(re.findall(r'(?:get|set|has)attr\([^,]+, "(\w+)"', source))
        for name in sorted(used & defined.keys()):
            if layer_of(path) not in defined[name]:
                yield path, name
        for parts in imports(path, source):
            if any(map(is_private, parts)) and parts[0] != layer_of(path):
                yield path, ".".join(parts)


def uses_of_the_door(sources):
    for path, source in sources.items():
        if layer_of(path) in WRITTEN_AS_BY_A_USER:
            yield from ((path, parts) for parts in imports(path, source) if "door" in parts)
            used = {node.attr for node in nodes(source, ast.Attribute)}
            yield from ((path, name) for name in used & {"door", "raw", "raw_grad"})


def spelled_kernels(sources):
    for path, source in sources.items():
        if layer_of(path) != "compiler":
            yield from ((path, formula) for formula in re.findall(r'"\w+\([\w(),]*_,.*?"', source))


def readers_of_frames(sources):
    """The purity check looks at frames of the user's code, and `interop` at SciPy's caller."""
    for path, source in sources.items():
        if not path.startswith(("compiler/purity/", "tensor/interop.py")):
            used = {node.attr for node in nodes(source, ast.Attribute)}
            yield from ((path, name) for name in used & {"f_locals", "_getframe", "currentframe"})


PLANTED = [
    (upward_imports, "autograd/new.py", "from .. import nn"),
    (upward_imports, "autograd/new.py", "from .. import Tensor"),
    (upward_imports, "autograd/new.py", "import tinygrad_mlp as tm"),
    (upward_imports, "autograd/new.py", "def f():\n    from ..compiler.jit import jit"),
    (upward_imports, "autograd/new.py", "from ..kernels.extension import native"),
    (upward_imports, "autograd/new.py", "from ..kernels import _native"),
    (circles, "nn/module.py", "def f():\n    from .containers import MLP"),
    (private_names_of_others, "io/new.py", "def f(drawing):\n    return drawing._picture"),
    (private_names_of_others, "io/new.py", 'getattr(drawing, "_picture", None)'),
    (private_names_of_others, "io/new.py", "from ..nn.init import _uniform"),
    (uses_of_the_door, "nn/new.py", "from ..kernels import door"),
    (uses_of_the_door, "optim/new.py", "def f(w):\n    w.raw[...] = 0"),
    (spelled_kernels, "optim/new.py", 'update(w, "sub(_,mul(_,_))")'),
    (readers_of_frames, "compiler/new.py", 'root = frame.f_locals["root"]'),
]


@pytest.mark.parametrize("faults", dict.fromkeys(check for check, _, _ in PLANTED))
def test_the_package_has_no(faults):
    assert list(faults(SOURCES)) == []


@pytest.mark.parametrize(("faults", "path", "source"), PLANTED)
def test_the_check_finds_a_planted_fault(faults, path, source):
    assert path in str(list(faults(SOURCES | {path: source})))


def test_the_core_can_be_read_in_an_hour():
    core = [source for path, source in SOURCES.items() if layer_of(path) == "autograd"]
    assert sum(source.count("\n") for source in core) <= 1300


def test_importing_training_and_predicting_load_no_heavy_library(run_python):
    code = f"""
        import sys
        import tinygrad_mlp as tm

        model = tm.nn.MLP([2, 4, 2])
        tm.Trainer(model).fit([[0, 1], [1, 0]], [0, 1], epochs=3, verbose=False)
        tm.predict(model, [[0, 1]])
        print([name for name in {HEAVY} if name in sys.modules])
    """
    assert run_python(code) == "[]"

"""Imports point down the list of layers, and the heavy libraries load only when they are needed."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import tinygrad_mlp

PACKAGE = Path(tinygrad_mlp.__file__).parent

LAYERS = [  # from the bottom up
    ["pickling"],
    ["kernels"],
    ["autograd"],
    ["tensor"],
    ["arguments", "lazy", "state"],
    ["compiler"],
    ["data"],
    ["nn", "optim", "scalar"],
    ["training"],
    ["io"],
    ["estimators", "study", "bench", "datasets"],
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts}
PUBLIC_API = LEVELS["io"] + 0.5  # the package's own names, which the top layer may use

HEAVY = ["matplotlib", "onnx", "pandas", "pooch", "safetensors", "scipy", "sklearn", "tqdm"]


def imports(source, package):
    """The full name of everything that `source` imports, inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def violations(source, path):
    own = path.parts[0].removesuffix(".py")
    found = []
    for name in imports(source, ".".join(["tinygrad_mlp", *path.parent.parts])):
        top, part, *rest = [*name.split("."), ""]
        if top != "tinygrad_mlp" or part == own:
            continue
        is_native = bool({"extension", "native", "_native"} & set(rest))
        if is_native or LEVELS.get(part, PUBLIC_API) > LEVELS[own]:
            found.append(name)
    return found


def test_imports_point_down():
    paths = [path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py")]
    paths.remove(Path("__init__.py"))
    found = {str(path): violations((PACKAGE / path).read_text("utf-8"), path) for path in paths}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "from .. import nn",
        "from .. import Tensor",
        "import tinygrad_mlp as tm",
        "def f():\n    from ..compiler.jit import jit",
        "from ..kernels.extension import native",
        "from ..kernels import _native",
    ],
)
def test_the_check_finds_a_planted_violation(source):
    assert violations(source, Path("autograd/tensor.py"))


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

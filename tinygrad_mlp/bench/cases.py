"""Who is timed against whom, on what, and the ratio that we aim for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .tasks import Activation, Prediction, Product
from .workloads import WORKLOADS


@dataclass(frozen=True)
class Contender:
    """A module with a function for each job that it does: `job(task) -> Trial`."""

    name: str
    module: str
    package: str  # what must be installed
    one_core: tuple[bool, ...] = (False, True)  # a peer counts at the better of the two
    job: str | None = None  # in place of the case's


OURS = Contender("tinygrad_mlp", "tinygrad_mlp.bench.ours", "tinygrad_mlp", one_core=(False,))
NUMPY = Contender("NumPy", "tinygrad_mlp.bench.numpy_peer", "numpy")
SKLEARN = Contender("scikit-learn", "tinygrad_mlp.bench.sklearn_peer", "sklearn")


@dataclass(frozen=True)
class Case:
    """One row of a table. Ratios are the fastest peer's time over ours."""

    group: str
    name: str
    job: str
    task: Any  # picklable; its `flops` (for one step) and `dtype`, if any, give the share of peak
    peers: Sequence[Contender]
    target: float | None
    mean: tuple[str, float] | None = None  # the name and target of a geometric mean that it joins
    capped_by_peak: bool = False  # a target that needs over 75% of peak yields, down to 0.95
    learns: bool = False  # the answer is a loss, and must fall
    same_answer: bool = True  # before any run, each peer's answer must be ours
    ours: Contender = OURS
    environment: Mapping[str, str] = field(default_factory=dict)
    rounds: int = 5

    def __str__(self) -> str:
        return f"{self.group}-{self.name}".replace(" ", "_")


_FIT_TARGETS = {  # with AVX-512, and with narrower vectors
    "xor": (8, 6),
    "tabular": (3.5, 2.5),
    "mnist": (3, 2.8),
    "fashion": (2.7, 2.3),
    "fashion8": (3.5, 3),
    "wide": (1.8, 1.6),
}
_LAYER_SHAPES = [(8, 784, 300), (32, 784, 300), (128, 64, 10), (64, 64, 64), (128, 2048, 2048)]


def training(peers: Sequence[Contender], avx512: bool) -> list[Case]:
    return [
        Case(
            "training", name, "fit", WORKLOADS[name], peers, wide if avx512 else narrow, learns=True
        )
        for name, (wide, narrow) in _FIT_TARGETS.items()
    ]


def prediction(peers: Sequence[Contender]) -> list[Case]:
    return [
        Case("predict", name, "predict", Prediction(WORKLOADS["mnist"], rows), peers, target)
        for name, rows, target in [("one row", 1, 2), ("10000 rows", 10_000, 1.5)]
    ]


def matmul(dtypes: Sequence[str], layouts: Sequence[str]) -> list[Case]:
    cases = []
    for shape in [*_LAYER_SHAPES, (2048, 2048, 2048)]:
        mean = ("layer shapes", 1.4) if shape in _LAYER_SHAPES else None
        for task in [Product(*shape, dtype, layout) for dtype in dtypes for layout in layouts]:
            cases.append(Case("matmul", str(task), "matmul", task, [NUMPY], 0.95, mean, rounds=3))
    return cases


def activations(peers: Sequence[Contender], dtypes: Sequence[str]) -> list[Case]:
    tasks = [
        Activation(function, size, dtype)
        for function in ("sigmoid", "tanh", "exp")
        for dtype in dtypes
        for size in (16_384, 1_048_576)
    ]
    mean = ("all", 1.5)
    return [Case("activation", str(t), "activation", t, peers, None, mean, rounds=3) for t in tasks]

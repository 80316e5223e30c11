"""Every timed case, with all the peers.

To add a table, list its cases in `all_cases`. A case names a job and a picklable task. Each
contender's module (ours too: see `ours=`) has a function of that name, from the task to a `Trial`.
"""

from dataclasses import replace
from functools import partial

import estimator_cases
from draw import draw
from kinds.models import KINDS
from perceptrons import Perceptron
from small_steps import Chain, ScalarNetwork

from tinygrad_mlp.bench import cases
from tinygrad_mlp.bench.cases import NUMPY, OURS, SKLEARN, Case, Contender
from tinygrad_mlp.bench.workloads import WORKLOADS, Workload
from tinygrad_mlp.kernels.settings import instruction_set

JAX = Contender("JAX", "peers.jax_peer", "jax")
TORCH = Contender("PyTorch", "peers.torch_peer", "torch")
COMPILED = Contender("torch.compile", "peers.torch_peer", "torch", job="compiled_fit")
KERAS = Contender("Keras", "peers.keras_peer", "keras")
ONNX = Contender("ONNX Runtime", "peers.onnx_peer", "onnxruntime")
AUTOGRAD = Contender("HIPS autograd", "peers.autograd_peer", "autograd", one_core=(False,))
MICROGRAD = Contender("micrograd", "peers.micrograd_peer", "micrograd", one_core=(False,))

OUR_STEPS = replace(OURS, module="small_steps")
OUR_PERCEPTRON = replace(OURS, module="perceptrons")
NUMPY_PERCEPTRON = replace(NUMPY, module="perceptrons", job="numpy_fit")
OUR_KINDS = replace(OURS, module="kinds.ours")
PEERS_KINDS = [replace(JAX, module="peers.jax_kinds"), replace(TORCH, module="peers.torch_kinds")]

_AVX512 = instruction_set() == "avx512"
ONLY_AVX2 = {
    "TINYGRAD_MLP_ISA": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    # YNNPACK would use AVX-512 whatever the limit, so XLA multiplies with Eigen and oneDNN.
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type=",
}


def _avx2() -> list[Case]:
    if not _AVX512:  # then there is nothing to hold back
        return []
    training = cases.training([JAX, NUMPY, TORCH], avx512=False)
    return [replace(case, group="avx2", environment=ONLY_AVX2, rounds=3) for case in training]


def _steps(group: str, peer: Contender, targets: dict[str, float]) -> list[Case]:
    case = partial(Case, learns=True, ours=OUR_STEPS)
    return [
        case(group, name, f"{group}_step", WORKLOADS[name].shortened(), [peer], target)
        for name, target in targets.items()
    ]


def _tiny_ops() -> list[Case]:
    network = ScalarNetwork(Workload((2, 16, 16, 1), batch=100, steps=1, loss="mse"))
    return [
        Case("eager", "chain", "chain", Chain(), [AUTOGRAD], 2, ours=OUR_STEPS),
        Case("eager", "chain against PyTorch", "chain", Chain(), [TORCH], None, ours=OUR_STEPS),
        Case("eager", "Value", "scalar", network, [MICROGRAD], 5, ours=OUR_STEPS, rounds=3),
    ]


def _perceptrons() -> list[Case]:
    case = partial(Case, learns=True, ours=OUR_PERCEPTRON, rounds=3)
    tasks = {"small": Perceptron(4, 1), "large": Perceptron(784, 10)}
    return [
        case("perceptron", name, "fit", t, [NUMPY_PERCEPTRON], None) for name, t in tasks.items()
    ]


def _kinds() -> list[Case]:
    case = partial(Case, capped_by_peak=True, learns=True, ours=OUR_KINDS, rounds=3)
    return [
        case("kinds", name, "kind_fit", kind, PEERS_KINDS, 1.5, ("all", 2.5))
        for name, kind in KINDS.items()
    ]


def _drawn(seed: int) -> list[Case]:
    case = partial(Case, capped_by_peak=True, learns=True, rounds=3)
    return [
        case("draw", f"{i:02}", "fit", task, [JAX, TORCH], 2, ("all", 3 if _AVX512 else 2))
        for i, task in enumerate(draw(seed), start=1)
    ]


def scaling_cases(seed: int) -> list[Case]:
    """Those that are timed on each number of threads. A short fit is one epoch of a few steps."""
    standard = cases.training([], _AVX512)
    short = [
        replace(case, group="short", task=replace(case.task, steps=steps, epochs=1))
        for case, steps in zip(standard[1:4], (100, 5, 20), strict=True)
    ]
    return [*standard, *short, *_kinds(), *_drawn(seed)]


def all_cases(seed: int) -> list[Case]:
    return [
        *cases.training([JAX, NUMPY, TORCH, COMPILED, SKLEARN, KERAS], _AVX512),
        *_avx2(),
        *_drawn(seed),
        *_kinds(),
        *_steps("jit", JAX, {"xor": 2, "mnist": 2, "fashion": 2}),
        *_steps("eager", TORCH, {"xor": 1.3, "mnist": 1.5, "fashion": 1.5}),
        *_tiny_ops(),
        *cases.prediction([ONNX, NUMPY, SKLEARN]),
        *cases.matmul(["float32", "float64"], ["NN", "NT", "TN", "TT"]),
        *cases.activations([NUMPY, TORCH], ["float32", "float64"]),
        *_perceptrons(),
        *estimator_cases.cases(),
    ]

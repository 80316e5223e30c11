"""Builds the extension module. Each file in csrc/isa/ gets its own instruction set's flags."""

import os
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension, build_ext
from setuptools import setup

ISA_FLAGS = {
    "unix": {
        "avx512": ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mfma"],
        "avx2": ["-mavx2", "-mfma"],
    },
    "msvc": {"avx512": ["/arch:AVX512"], "avx2": ["/arch:AVX2"]},
}
# Contraction would let the compiler round a fused chain differently from its separate steps.
COMMON_FLAGS = {
    "unix": ["-O3", "-ffp-contract=off", "-fno-math-errno", "-Wall", "-Wextra", "-pthread"],
    "msvc": ["/O2", "/fp:precise"],
}


def instruction_sets() -> list[str]:
    target = os.environ.get("ARCHFLAGS") or sysconfig.get_platform()
    if target.endswith(("x86_64", "amd64")):
        return ["avx512", "avx2", "baseline"]
    if target.endswith(("aarch64", "arm64")):
        return ["neon", "baseline"]
    return ["baseline"]


class BuildKernels(build_ext):
    def build_extensions(self) -> None:
        family = "msvc" if self.compiler.compiler_type == "msvc" else "unix"
        compile_files = self.compiler.compile

        def compile_in_parallel(sources, extra_postargs, **options):
            def compile_one(source):
                flags = COMMON_FLAGS[family] + ISA_FLAGS[family].get(Path(source).stem, [])
                return compile_files([source], extra_postargs=extra_postargs + flags, **options)[0]

            with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
                return list(pool.map(compile_one, sources))

        self.compiler.compile = compile_in_parallel
        super().build_extensions()


setup(
    ext_modules=[
        Pybind11Extension(
            "tinygrad_mlp.kernels._native",
            [f"csrc/isa/{name}.cpp" for name in instruction_sets()]
            + sorted(glob("csrc/bindings/*.cpp") + glob("csrc/runtime/*.cpp")),
            depends=sorted(glob("csrc/*/*.h")),
            extra_link_args=[] if os.name == "nt" else ["-pthread"],
            cxx_std=17,
        )
    ],
    cmdclass={"build_ext": BuildKernels},
)

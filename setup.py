"""Builds the extension module. Each file in csrc/isa/ gets its own instruction set's flags."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

from pybind11 import get_include
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Contraction would let the compiler round a fused chain differently from its separate steps.
GNU_FLAGS = ["-O3", "-ffp-contract=off", "-fno-math-errno"]
GNU_X86_FLAGS = {
    "avx512": ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mfma"],
    "avx2": ["-mavx2", "-mfma"],
}
# Without the macro, a mutex crashes if another package has loaded an older msvcp140.dll.
WINDOWS_FLAGS = ["/std:c++17", "/EHsc", "/bigobj", "/D_DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR"]
MSVC_FLAGS = [
    *("/permissive-", "/Zc:lambda", "/Zc:externConstexpr"),  # standard C++
    *("/O2", "/Ob3", "/fp:precise"),
    "/constexpr:steps10000000",  # for the table of loops
]
MSVC_X86_FLAGS = {"avx512": ["/arch:AVX512"], "avx2": ["/arch:AVX2"]}


def flags_for(source: str, compiler: str, platform: str) -> list[str]:
    """`compiler` is "msvc", "clang-cl" or "gnu", and `platform` is as in a wheel's name."""
    x86_flags = MSVC_X86_FLAGS if compiler == "msvc" else GNU_X86_FLAGS
    own = x86_flags.get(Path(source).stem, [])
    if platform.startswith("macosx"):  # one command may compile for both CPUs
        own = [part for flag in own for part in ("-Xarch_x86_64", flag)]
    elif not any(name in platform for name in ("x86_64", "amd64")):
        own = []
    if compiler == "msvc":
        return WINDOWS_FLAGS + MSVC_FLAGS + own
    if compiler == "clang-cl":
        return WINDOWS_FLAGS + [f"/clang:{flag}" for flag in GNU_FLAGS + own]
    return ["-std=c++17", "-fvisibility=hidden", "-g0", "-Wall", "-Wextra", *GNU_FLAGS, *own]


class BuildKernels(build_ext):
    def build_extension(self, extension: Extension) -> None:
        compiler = self.set_up_msvc() if self.compiler.compiler_type == "msvc" else "gnu"
        shared = ["-pthread"] if compiler == "gnu" else []
        if self.plat_name.startswith("macosx") and "MACOSX_DEPLOYMENT_TARGET" not in os.environ:
            shared.append("-mmacosx-version-min=11.0")  # Python's own may be too old for libc++
        extension.extra_link_args = shared
        compile_files = self.compiler.compile

        def compile_in_parallel(sources, extra_postargs, **options):
            def compile_one(source):
                flags = extra_postargs + shared + flags_for(source, compiler, self.plat_name)
                return compile_files([source], extra_postargs=flags, **options)[0]

            # The wide instruction sets are slow to compile, so they go first. They are linked last:
            # a linker keeps the first copy of an inline function, and every CPU must run that one.
            sources = sorted(sources, key=lambda source: Path(source).stem not in GNU_X86_FLAGS)
            with ThreadPoolExecutor(self.parallel or min(os.cpu_count() or 1, 4)) as pool:
                return list(pool.map(compile_one, sources))[::-1]

        self.compiler.compile = compile_in_parallel
        super().build_extension(extension)

    def set_up_msvc(self) -> str:
        """Find Visual Studio before the threads all try to. CXX may name clang-cl."""
        if not self.compiler.initialized:
            self.compiler.initialize()
        # Optimising at link time would mix the instruction sets' code, and use one core.
        self.compiler.compile_options = [x for x in self.compiler.compile_options if x != "/GL"]
        requested = os.environ.get("CXX", "")
        if Path(requested).stem != "clang-cl":
            return "msvc"
        self.compiler.cc = shutil.which(requested) or requested
        return "clang-cl"


if __name__ == "__main__":
    kernels = Extension(
        "tinygrad_mlp.kernels._native",
        sorted(glob("csrc/*/*.cpp")),
        include_dirs=[get_include()],
        depends=sorted(glob("csrc/*/*.h")),
        language="c++",
    )
    setup(ext_modules=[kernels], cmdclass={"build_ext": BuildKernels})

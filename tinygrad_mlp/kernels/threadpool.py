"""Lets threadpoolctl see and limit the kernels' threads."""

import threadpoolctl

from .extension import native


class KernelController(threadpoolctl.LibController):
    # The kernels do the work that a BLAS does for NumPy and scikit-learn. Code that limits "blas"
    # to share out the cores means them too.
    user_api = "blas"
    internal_api = "tinygrad_mlp"
    filename_prefixes = ("_native",)
    check_symbols = ("tinygrad_mlp_get_num_threads",)

    def get_num_threads(self) -> int:
        return native.get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        native.set_num_threads(min(max(num_threads, 1), native.max_threads))

    def get_version(self) -> None:
        return None  # reading the package's metadata would slow every use of threadpoolctl


threadpoolctl.register(KernelController)

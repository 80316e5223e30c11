"""A readable autodiff engine on its own SIMD kernels, built to train MLPs fast on a CPU."""

from . import kernels
from .kernels.settings import get_num_threads, set_num_threads, show_config

__all__ = ["get_num_threads", "kernels", "set_num_threads", "show_config"]

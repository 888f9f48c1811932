"""Launch one kernel source on Metal, CUDA or the host. Private; docs/kernels.md is its manual."""

try:
    import mlx.core  # noqa: F401
except ImportError as error:
    raise ImportError(
        "MLX could not load its back end. On Linux, install this package again with the extra "
        "for your hardware: [cpu], [cuda12] or [cuda13]."
    ) from error

from .device import backend, staged, to_device, to_host
from .kernel import Kernel, lanes, vmappable
from .route import KernelsUnavailable, Route, disagreement
from .source import BuildError

__all__ = [
    "BuildError",
    "Kernel",
    "KernelsUnavailable",
    "Route",
    "backend",
    "disagreement",
    "lanes",
    "staged",
    "to_device",
    "to_host",
    "vmappable",
]

"""Launch one kernel source on Metal, CUDA or the host. Private; docs/kernels.md is its manual."""

try:
    import mlx.core  # noqa: F401
except ImportError as error:
    raise ImportError(
        "MLX could not load its back end. On Linux, install this package again with the extra "
        "for your hardware: [cpu], [cuda12] or [cuda13]."
    ) from error

from .cache import cached
from .device import STAGING_WORDS, backend, read_staged, staged, to_device, to_host
from .dialect import DIALECT_VERSION
from .kernel import Kernel, build_together, is_vmappable, lanes, vmappable
from .merge import merged
from .recording import is_recording, kept_apart
from .replay import can_replay, replayed, replayed_or_none
from .route import KernelsUnavailable, Route, disagreement
from .source import MAX_BUFFERS, BuildError
from .transforms import NotDifferentiable, evaluate, in_transform, no_derivative

__all__ = [
    "DIALECT_VERSION",
    "MAX_BUFFERS",
    "STAGING_WORDS",
    "BuildError",
    "Kernel",
    "KernelsUnavailable",
    "NotDifferentiable",
    "Route",
    "backend",
    "build_together",
    "cached",
    "can_replay",
    "disagreement",
    "evaluate",
    "in_transform",
    "is_recording",
    "is_vmappable",
    "kept_apart",
    "lanes",
    "merged",
    "no_derivative",
    "read_staged",
    "replayed",
    "replayed_or_none",
    "staged",
    "to_device",
    "to_host",
    "vmappable",
]

"""Distance constraints for MLX: SETTLE, SHAKE and RATTLE on Metal, CUDA or the CPU."""

from . import _simt  # noqa: F401  First, as it explains an MLX without a back end.
from ._check import self_check
from ._constraints import ConstraintError, Constraints
from ._kernels import FRAGMENT, FRAGMENT_VERSION, Factors
from ._partition import Clusters, Partition
from ._simt import DIALECT_VERSION, vmappable

__all__ = [
    "DIALECT_VERSION",
    "FRAGMENT",
    "FRAGMENT_VERSION",
    "Clusters",
    "ConstraintError",
    "Constraints",
    "Factors",
    "Partition",
    "self_check",
    "vmappable",
]

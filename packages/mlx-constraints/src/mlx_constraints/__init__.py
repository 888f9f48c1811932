"""Distance constraints for MLX: SETTLE, SHAKE and RATTLE on Metal, CUDA or the CPU."""

from pathlib import Path as _Path

from ._constraints import Constraints
from ._partition import Clusters, Partition

FRAGMENT = (_Path(__file__).parent / "kernels" / "fragment.h").read_text()
FRAGMENT_VERSION = 1

__version__ = "0.1.0"
__all__ = ["FRAGMENT", "FRAGMENT_VERSION", "Clusters", "Constraints", "Partition"]

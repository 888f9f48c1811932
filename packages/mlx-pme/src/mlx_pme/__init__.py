"""Particle mesh Ewald electrostatics for MLX, on Metal, CUDA or the CPU."""

from . import _simt  # noqa: F401  (first, as it explains a missing back end)
from ._check import self_check
from ._pme import PME

__all__ = ["PME", "self_check"]

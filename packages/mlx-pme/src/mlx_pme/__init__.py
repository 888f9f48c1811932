"""Particle mesh Ewald electrostatics and dispersion for MLX, on Metal, CUDA or the CPU."""

from . import _simt  # noqa: F401  (first, as it explains a missing back end)
from ._dispersion import DispersionPME
from ._ewald import Ewald
from ._pairs import PairSource
from ._pme import PME
from ._result import Result
from ._self_check import self_check
from ._simt import DIALECT_VERSION, vmappable

__all__ = [
    "DIALECT_VERSION",
    "PME",
    "DispersionPME",
    "Ewald",
    "PairSource",
    "Result",
    "self_check",
    "vmappable",
]

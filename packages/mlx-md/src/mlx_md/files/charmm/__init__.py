"""CHARMM's structures, parameter sets, coordinates and restarts, read as CHARMM reads them."""

from .coordinates import read_crd, read_restart
from .system import read_psf

__all__ = ["read_crd", "read_psf", "read_restart"]

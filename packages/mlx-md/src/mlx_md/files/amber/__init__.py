"""AMBER topologies and restarts, read as sander reads them."""

from .prmtop import read_prmtop
from .restarts import read_netcdf_restart, read_text_restart

__all__ = ["read_netcdf_restart", "read_prmtop", "read_text_restart"]

"""GROMACS's topologies, coordinates and index files, read as grompp reads them."""

from .gro import read_gro
from .index import read_index
from .top import Top, TopOptions, read_top

__all__ = ["Top", "TopOptions", "read_gro", "read_index", "read_top"]

"""PDB and mmCIF files: the first model, with the first of any alternate locations."""

from .mmcif import read_mmcif
from .pdb import read_pdb
from .structure import Structure

__all__ = ["Structure", "read_mmcif", "read_pdb"]

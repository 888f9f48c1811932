"""What is simulated: particles and force-field terms, as NumPy arrays.

The bonded terms are in `mlx_md.terms`. `BOLTZMANN` is in kJ/mol/K, and `COULOMB`, the factor of
Coulomb's law, in kJ/mol nm/e².
"""

from ..model.lennard_jones import MixedLennardJones, TabulatedLennardJones
from ..model.topology import Topology
from ..model.units import BOLTZMANN, COULOMB
from .description import System, find_molecules
from .nonbonded import Nonbonded
from .offsets import OffsetPairs, Offsets

__all__ = [
    "BOLTZMANN",
    "COULOMB",
    "MixedLennardJones",
    "Nonbonded",
    "OffsetPairs",
    "Offsets",
    "System",
    "TabulatedLennardJones",
    "Topology",
    "find_molecules",
]

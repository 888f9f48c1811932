"""What is simulated: particles and force-field terms, as NumPy arrays."""

from ..model.lennard_jones import MixedLennardJones, TabulatedLennardJones
from ..model.units import BOLTZMANN, COULOMB
from .description import Nonbonded, System, find_molecules

__all__ = [
    "BOLTZMANN",
    "COULOMB",
    "MixedLennardJones",
    "Nonbonded",
    "System",
    "TabulatedLennardJones",
    "find_molecules",
]

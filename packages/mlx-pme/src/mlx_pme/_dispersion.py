"""Particle mesh Ewald for the r^-6 attraction of the Lennard-Jones potential: LJ-PME."""

import math

import scipy

from ._inputs import Floats
from ._laws import DISPERSION
from ._pme import PME


class DispersionPME(PME):
    """The energy -prefactor c_i c_j / r^6 of all pairs in a periodic box, by particle mesh Ewald.

    It has the constructors and methods of `PME`. Their `charges` are the atoms' c: the square roots
    of their own C6, or 2 sqrt(epsilon) sigma^3. So pairs follow the geometric rule. Its `prefactor`
    is best left at 1, with which the energy has the unit of C6 over that of length to the sixth.

    `from_tolerance` leaves that share of r^-6 in the direct sum at the cutoff. `like_openmm` takes
    the parameters of OpenMM's LJPME.

    Args:
        alpha: The splitting parameter, an inverse length: with x = alpha r, the direct sum is of
            exp(-x^2) (1 + x^2 + x^4 / 2) / r^6. About 3 / cutoff is usual.
        grid: The number of mesh points along each box vector, for a spacing of about 0.4 / alpha.
        cutoff: The distance at which the direct sum ends.
        order: That of the B-splines: 4, 5 or 6.
        prefactor: A factor on the whole energy.
        slab: Must be False, as there is no such correction for this law.
    """

    _law = DISPERSION

    @staticmethod
    def _alpha_for(cutoff: float, tolerance: float) -> float:
        return math.sqrt(scipy.special.gammainccinv(3, tolerance)) / cutoff

    @classmethod
    def _sizes_like_openmm(cls, cell: Floats, cutoff: float, tolerance: float) -> Floats:
        return super()._sizes_like_openmm(cell, cutoff, tolerance) / 2

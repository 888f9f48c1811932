"""What is simulated: particles and force-field terms, as NumPy arrays.

Units are nm, ps, amu, e, kJ/mol and radians.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .topology import Topology

Floats = NDArray[np.float64]
Indices = NDArray[np.int32]

COULOMB = 138.93545764438198  # kJ/mol nm / e^2
BOLTZMANN = 0.00831446261815324  # kJ/mol / K


@dataclass(frozen=True)
class MixedLennardJones:
    """4 epsilon ((sigma/r)^12 - (sigma/r)^6), with the Lorentz-Berthelot rules."""

    sigma: Floats  # (atoms,)
    epsilon: Floats


@dataclass(frozen=True)
class TabulatedLennardJones:
    """c12/r^12 - c6/r^6, with coefficients for each pair of types."""

    types: Indices  # (atoms,)
    c12: Floats  # (types, types)
    c6: Floats


@dataclass(frozen=True)
class Nonbonded:
    charges: Floats
    lennard_jones: MixedLennardJones | TabulatedLennardJones
    exclusions: Indices  # (pairs, 2), each once; 1-4 pairs are among them
    cutoff: float
    switch: float | None  # where Lennard-Jones starts to be switched off
    ewald_tolerance: float
    alpha: float | None  # with `grid`, overrides the tolerance
    grid: tuple[int, int, int] | None
    dispersion: float  # the long-range correction is this, over the volume


@dataclass(frozen=True)
class System:
    masses: Floats  # zero for frozen atoms and virtual sites
    box: Floats  # (3, 3) row vectors
    nonbonded: Nonbonded
    constraint_pairs: Indices  # (constraints, 2)
    constraint_lengths: Floats
    molecules: Indices  # (atoms,) the molecule of each, numbered from zero by first atom
    remove_center_of_mass_motion: bool
    topology: Topology | None = None

    @property
    def atoms(self) -> int:
        return len(self.masses)

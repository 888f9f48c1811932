"""The charges and Lennard-Jones terms of a system, and how they are cut off."""

from dataclasses import dataclass

import numpy as np

from ..dispersion import tail_correction
from ..model.arrays import Floats, Indices, floats, indices, pair_keys, pairs_of
from ..model.lennard_jones import MixedLennardJones, TabulatedLennardJones
from ..model.units import in_units


@dataclass(frozen=True)
class Nonbonded:
    """Electrostatics by particle-mesh Ewald (PME), and Lennard-Jones terms with a cutoff.

    Attributes:
        charges: (atoms,) in e.
        lennard_jones: The Lennard-Jones parameters, for each atom or for each pair of types.
        exclusions: (pairs, 2) the pairs of atoms that have neither interaction, each listed once.
            They include the 1-4 pairs, whose scaled interactions are in `System.pairs_14`.
        cutoff: In nm, for the Lennard-Jones terms and the direct-space part of the Ewald sum.
        switch: The distance in nm from which the Lennard-Jones energy is switched off, to reach
            zero at the cutoff. With None it is truncated there, and not shifted.
        ewald_tolerance: The relative error of the electrostatic forces, from which `alpha` and
            `grid` are chosen if they are None.
        alpha: The Ewald splitting parameter in 1/nm. Give it together with `grid`, or neither.
        grid: The number of PME grid points along each of the three box vectors.
        dispersion: The long-range correction to the Lennard-Jones energy times the volume, in
            kJ/mol nm³: see `mlx_md.dispersion.dispersion_coefficient`. Zero turns it off. It
            follows when `dataclasses.replace` changes the terms that it was computed from.
    """

    charges: Floats
    lennard_jones: MixedLennardJones | TabulatedLennardJones
    exclusions: Indices
    cutoff: float
    switch: float | None = None
    ewald_tolerance: float = 5e-4
    alpha: float | None = None
    grid: tuple[int, int, int] | None = None
    dispersion: float = 0.0

    def __post_init__(self) -> None:
        for name, unit in ("cutoff", "nm"), ("switch", "nm"), ("alpha", "1/nm"):
            object.__setattr__(self, name, in_units(getattr(self, name), unit))
        lj = self.lennard_jones
        floats(self, "charges", (lj.sigma if isinstance(lj, MixedLennardJones) else lj.types).shape)
        self._check_exclusions()
        if not 0 < self.cutoff < np.inf:
            raise ValueError(f"the cutoff must be positive, not {self.cutoff}")
        if self.switch is not None and not 0 <= self.switch < self.cutoff:
            raise ValueError(f"switching must start below the cutoff, not at {self.switch} nm")
        if not 0 < self.ewald_tolerance < 0.5:
            raise ValueError(f"the Ewald tolerance must be in (0, 0.5), not {self.ewald_tolerance}")
        if (self.alpha is None) != (self.grid is None):
            raise ValueError("give both the PME alpha and the grid, or neither")
        if self.alpha is not None and not 0 < self.alpha < np.inf:
            raise ValueError(f"the PME alpha must be positive, not {self.alpha}")
        if self.grid is not None and not (len(self.grid) == 3 and min(self.grid) > 0):
            raise ValueError(f"the PME grid must be three positive sizes, not {self.grid}")
        if not np.isfinite(self.dispersion):
            raise ValueError(f"the dispersion coefficient must be finite, not {self.dispersion}")
        tail = tail_correction(self.dispersion, lj, self.cutoff, self.switch)
        object.__setattr__(self, "dispersion", tail)

    def _check_exclusions(self) -> None:
        indices(self, "exclusions", (None, 2), len(self.charges))
        keys = np.sort(pair_keys(self.exclusions))
        repeated = pairs_of(keys[1:][keys[1:] == keys[:-1]])
        if len(repeated):
            raise ValueError(f"the exclusion {repeated[0].tolist()} is listed twice")
        first, second = self.exclusions.T
        if (first == second).any():
            raise ValueError(f"atom {first[first == second][0]} is excluded from itself")

"""What a stage can record. One piece of NumPy measures both engines."""

from collections import deque
from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from mlx_md.files import Input
from mlx_md.selection import select
from mlx_md.system import BOLTZMANN

from .engines import Simulation

SHELLS = np.linspace(0.2, 0.8, 61)  # edges in nm, for the radial distribution
LAGS = 10  # in samples, for the displacements
GRAMS_PER_ML = 1.66053906892e-3  # in an amu/nm^3


class Observer:
    """What stays the same from one sample to the next."""

    def __init__(self, given: Input) -> None:
        self.system, self.reference = given.system, given.positions
        self.earlier_oxygens: deque[np.ndarray] = deque(maxlen=LAGS)

    @cached_property
    def oxygens(self) -> np.ndarray:
        return select(self.system.topology, "water and element O")

    @cached_property
    def backbone(self) -> np.ndarray:
        return select(self.system.topology, "backbone")

    @cached_property
    def water(self) -> np.ndarray:
        return np.isin(np.arange(self.system.atoms), select(self.system.topology, "water"))

    def temperature(self, velocities: np.ndarray, chosen: np.ndarray) -> float:
        """Of whole molecules, which bear their share by mass of the centre's three freedoms."""
        masses = self.system.masses
        relative = velocities[chosen] - masses @ velocities / masses.sum()
        constraints = chosen[self.system.constraint_pairs[:, 0]].sum()
        freedom = 3 * (masses[chosen] > 0).sum() - constraints
        freedom -= 3 * masses[chosen].sum() / masses.sum()
        return float(masses[chosen] @ np.square(relative).sum(axis=1) / (freedom * BOLTZMANN))


class Sample:
    """A simulation as it stands. Only what is asked for is read from the device."""

    def __init__(self, observer: Observer, simulation: Simulation) -> None:
        self._observer, self._simulation = observer, simulation

    @property
    def potential(self) -> float:
        return self._simulation.potential_energy()

    @property
    def kinetic(self) -> float:
        return self._simulation.kinetic_energy()

    @property
    def conserved(self) -> float:
        return self._simulation.conserved_energy()

    @property
    def accepted(self) -> float:
        """The share of all trials so far."""
        return float(self._simulation.variables["accepted"]) / self._simulation.step

    @property
    def pressure_read(self) -> float:
        return self._simulation.pressure()

    @cached_property
    def volume(self) -> float:
        return abs(float(np.linalg.det(self._simulation.box)))

    @property
    def density(self) -> float:
        return GRAMS_PER_ML * float(self._observer.system.masses.sum()) / self.volume

    @property
    def solute_temperature(self) -> float:
        return self._observer.temperature(self._velocities, ~self._observer.water)

    @property
    def solvent_temperature(self) -> float:
        return self._observer.temperature(self._velocities, self._observer.water)

    @property
    def rmsd(self) -> float:
        """Of the backbone from the input, after the best rigid fit."""
        atoms = self._observer.backbone
        first, now = self._observer.reference[atoms], self._simulation.positions[atoms]
        _, distance = Rotation.align_vectors(first - first.mean(axis=0), now - now.mean(axis=0))
        return float(distance / np.sqrt(len(atoms)))

    @property
    def radial_distribution(self) -> np.ndarray:
        """Of the oxygens in each of SHELLS, in a rectangular box."""
        edges, count = np.diag(self._simulation.box), len(self._oxygens)
        # The remainder of a tiny negative number rounds to the edge itself.
        tree = cKDTree(self._oxygens % edges % edges, boxsize=edges)
        pairs = np.diff(tree.count_neighbors(tree, SHELLS))
        return pairs / (4 / 3 * np.pi * np.diff(SHELLS**3) * count * (count - 1) / self.volume)

    @property
    def squared_displacements(self) -> np.ndarray:
        """The oxygens' mean since 1 to LAGS samples ago, less their common motion; else NaN."""
        earlier, means = self._observer.earlier_oxygens, np.full(LAGS, np.nan)
        means[: len(earlier)] = [(self._oxygens - then).var(axis=0).sum() for then in earlier]
        earlier.appendleft(self._oxygens)
        return means

    @cached_property
    def _oxygens(self) -> np.ndarray:
        return self._simulation.positions[self._observer.oxygens]

    @cached_property
    def _velocities(self) -> np.ndarray:
        return self._simulation.velocities

"""Energy minimization on the surface where the constraints hold.

Each coordinate is scaled by the root of its atom's stiffness, so that loose water and tight bonds
relax together. An iteration is made of an integrator's parts, with those stiffnesses for masses and
a time step of 1. The constraints' projections are then orthogonal in the scaled coordinates, so a
projected force points downhill for any true masses.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import mlx.core as mx
import numpy as np

from .. import _simt
from ..forces.interface import Lists
from ..forces.libraries import ConstraintSolver
from ..forces.transfer import rows_of
from ..model.arrays import Floats
from ..system import System
from ..terms import Angles, Bonds
from .lazy_state import Dynamics, LazyState, StepRecord
from .lbfgs import History, Scaling, Step
from .parts import constrain_velocities, drift, kick
from .settings import Settings
from .snapshot import Snapshot
from .state import State
from .update import Updater


class Surface(Protocol):
    """The potential energy, with pair lists that reach some way around where they were made."""

    lists: Lists

    def measure(self, snapshot: Snapshot) -> tuple[Snapshot, Mapping[str, float]]:
        """With new lists: the snapshot, which then knows its forces, and its energy by term."""
        ...

    def relist(self, snapshot: Snapshot) -> object:
        """Make new lists without a wait. They may overflow, which gives NaN."""
        ...

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]: ...


# Above this force, in kJ/mol/nm, atoms overlap, and the energy says little of where to go.
CLASH, CLASH_MOVE, CLASH_ITERATIONS = 1e5, 0.01, 300
# How firmly its surroundings hold an atom of a liquid, in kJ/mol/nm^2. Its bonds add to that,
# and so do its angles, whose arms are taken to be this long, in nm.
LIQUID_STIFFNESS, ARM = 5e4, 0.13
# Rounding, and pairs that cross the cutoff, blur the energy by this share of its terms' magnitudes.
ENERGY_NOISE = 2e-6
# It gives up after so many iterations that lower neither the energy nor the force.
PATIENCE = 100


class Minimization(NamedTuple):
    """How far a minimization has got.

    Attributes:
        converged: Whether `rms_force`, or if asked the largest force, is within the tolerance.
        iterations: Done so far.
        energy: The potential energy, in kJ/mol.
        rms_force: On a movable atom, less what its constraints bear, in kJ/mol/nm.
        outcome: Why it ended, in words. Empty while it goes on.
    """

    converged: bool
    iterations: int
    energy: float
    rms_force: float
    outcome: str


class Point(NamedTuple):
    snapshot: Snapshot
    energy: float
    noise: float  # by how much the energy may be off
    vectors: mx.array  # (1 or more, atoms, 4), of which the first are the forces
    rms_force: float

    @property
    def forces(self) -> mx.array:
        """(atoms, 4): along the surface, in the scaled coordinates."""
        return self.vectors[0, ...]


class Minimizer:
    """`point` is where it stands, also after an interruption."""

    def __init__(
        self,
        dynamics: Dynamics,
        solver: Callable[[System], ConstraintSolver],
        surface: Surface,
        snapshot: Snapshot,
        own_kernels: bool,
    ) -> None:
        self._surface, stiffness = surface, _stiffness(dynamics.forces.system)
        stiff = dataclasses.replace(dynamics.forces.system, masses=stiffness)
        self._dynamics = dynamics._replace(updater=Updater(stiff, solver(stiff), dynamics.kernels))
        self._scaling = Scaling(stiffness, own_kernels)
        self._count = max(int(np.count_nonzero(stiffness)), 1)
        self._settings = Settings(timestep=1).on_device()
        self._at_rest = mx.zeros_like(snapshot.velocities)
        self._compiled_trial = surface.compiled(self._trial)
        self.point = self._at(snapshot)

    def minimize(
        self,
        tolerance: float,
        max_iterations: int,
        report: Callable[[Minimization], object],
        each_atom: bool = False,
    ) -> Minimization:
        """`report` is called after each iteration, and ends the work by returning true."""
        iterations, steps = 0, self._iterations()

        def so_far(outcome: str = "") -> Minimization:
            energy, force = self.point.energy, self.point.rms_force
            converged = force <= tolerance and not (each_atom and self._largest_force() > tolerance)
            return Minimization(converged, iterations, energy, force, outcome)

        while not so_far().converged:
            if iterations >= max_iterations:
                return so_far("the iterations were spent")
            if next(steps, None) is None:
                return so_far("no step lowers the energy or the force any further")
            iterations += 1
            if report(so_far()) and not so_far().converged:
                return so_far("it was stopped")
        return so_far("the force is within the tolerance")

    def _largest_force(self) -> float:
        squares = mx.square(self.point.forces * self._scaling.root).sum(axis=1)
        return math.sqrt(float(_simt.to_host(squares.max())))

    def _iterations(self) -> Iterator[Point]:
        yield from self._separate()
        if math.isfinite(self.point.energy):
            yield from self._descend()

    def _separate(self) -> Iterator[Point]:
        """Push overlapping atoms apart, each along its own force, whatever the energy does."""
        random = np.random.default_rng(0)
        for _ in range(CLASH_ITERATIONS):
            forces = self.point.forces * self._scaling.root
            largest = mx.abs(forces).max(axis=1, keepdims=True)
            if math.isfinite(self.point.energy) and _simt.to_host(largest.max()) < CLASH:
                return
            push = forces / mx.maximum(largest, CLASH / 10)
            # Atoms at the same place have no direction to part in.
            jitter = rows_of(random.uniform(-1, 1, (len(push), 3))) * (self._scaling.root > 0)
            push = mx.where(mx.isfinite(largest) & ~mx.isnan(push), push, jitter)
            for length in CLASH_MOVE, CLASH_MOVE / 4:
                moved = self._moved(self.point.snapshot, self._surface.lists, push * length)
                if not _simt.to_host(moved.velocities[:, 3].max()):
                    self.point = self._at(moved)
                    break
            yield self.point

    def _descend(self) -> Iterator[Point]:
        history = History(self.point.forces, first_step=1 / LIQUID_STIFFNESS)
        least_energy, least_force, idle = math.inf, math.inf, 0
        while idle < PATIENCE:
            if not self._search_line(history):
                if history.empty:
                    return
                history = History(self.point.forces, first_step=1 / LIQUID_STIFFNESS)
                continue
            point, idle = self.point, idle + 1
            if point.energy < least_energy - point.noise:
                least_energy, idle = point.energy, 0
            if point.rms_force < 0.95 * least_force:
                least_force, idle = point.rms_force, 0
            yield point

    def _search_line(self, history: History) -> bool:
        """Step downhill along the direction that `history` gives. False if no length will do."""
        start, weights, length = self.point, history.weights(), 1.0
        for _ in range(10):
            shorter = 0.3
            if (trial := self._try(history, np.append(weights, length))) is not None:
                end, step = trial
                if step.work_at_start <= 0:
                    return False
                # Where noise hides the change of the energy, the forces at both ends tell it
                # (Hager and Zhang, SIAM J. Optim. 16, 170, 2005).
                rise, least_gain = end.energy - start.energy, 1e-4 * step.work_at_start
                by_forces = (step.work_at_start + step.work_at_end) / 2 > least_gain
                if math.isfinite(end.rms_force) and rise < (
                    start.noise if by_forces else -least_gain
                ):
                    history.keep(step)
                    self.point = end
                    return True
                if step.work_at_end < 0:
                    shorter = step.work_at_start / (step.work_at_start - step.work_at_end)
            length *= min(max(shorter, 0.1), 0.5)
        return False

    def _try(self, history: History, weights: Floats) -> tuple[Point, Step] | None:
        """None if the constraints cannot be met. With sound lists, a GPU is waited for once."""
        start, surface = self.point, self._surface
        on_device = _simt.to_device(weights, wait=False)
        # The energy is NaN if the lists do not reach, and then again if new ones overflow.
        for mend in surface.relist, surface.measure, None:
            snapshot, vectors, *read = self._compiled_trial(
                start.snapshot, surface.lists, history.vectors, on_device
            )
            energies, sums = _simt.read_staged(*read)
            step, energy = Step.of(vectors, sums), float(energies[0])
            if step.failed:
                return None
            if math.isfinite(energy) or mend is None:
                break
            mend(snapshot)
        noise = max(start.noise, ENERGY_NOISE * abs(energy))
        return Point(snapshot, energy, noise, vectors, self._rms(step.squared_forces)), step

    def _trial(
        self, snapshot: Snapshot, lists: Lists, vectors: mx.array, weights: mx.array
    ) -> tuple[Snapshot, mx.array, mx.array, mx.array]:
        """Where the step ends, the vectors there, and for the host the energy and their sums."""
        moved = self._moved(snapshot, lists, self._scaling.direction(vectors, weights))
        state = self._state(moved, lists, self._at_rest)
        energy = _simt.staged(state.potential_energy())
        vectors, sums = self._scaling.remember(vectors, moved.velocities, _accelerations(state))
        return moved, vectors, energy, sums

    def _moved(self, snapshot: Snapshot, lists: Lists, displacement: mx.array) -> Snapshot:
        """Its velocities are the displacement as the constraints have left it."""
        return drift(self._state(snapshot, lists, displacement)).lazy.settled()

    def _state(self, snapshot: Snapshot, lists: Lists, velocities: mx.array) -> State:
        snapshot = snapshot._replace(velocities=velocities)
        return State(LazyState(self._dynamics, snapshot, lists, StepRecord(self._settings)))

    def _at(self, snapshot: Snapshot) -> Point:
        snapshot, terms = self._surface.measure(snapshot)
        state = self._state(snapshot, self._surface.lists, self._at_rest)
        forces = self._scaling.scaled(_accelerations(state))
        squares = float(_simt.to_host(mx.square(forces * self._scaling.root).sum()))
        energy, noise = sum(terms.values()), ENERGY_NOISE * sum(map(abs, terms.values()))
        return Point(snapshot.forgetting(), energy, noise, forces[None], self._rms(squares))

    def _rms(self, squares: float) -> float:
        return math.sqrt(squares / self._count)


def _accelerations(at_rest: State) -> mx.array:
    """(atoms, 4): what the constraints leave of the forces, over the stiffness."""
    # This can only fail where the positions' constraints would, or for the NaN of a clash.
    return constrain_velocities(kick(at_rest)).lazy.settled().velocities


def _stiffness(system: System) -> Floats:
    """Of each atom, in units of LIQUID_STIFFNESS. Zero for one that cannot move by itself."""
    bonds = Bonds.joined([system.harmonic_bonds, *system.periodic_terms])
    angles = Angles.joined([system.angles, *system.periodic_terms])
    bending = np.abs(angles.k)[:, None] * [1, 2, 1] / ARM**2
    bonded = np.bincount(bonds.atoms.ravel(), np.abs(bonds.k).repeat(2), system.atoms)
    bonded = bonded + np.bincount(angles.atoms.ravel(), bending.ravel(), system.atoms)
    return np.where(system.masses > 0, 1 + bonded / LIQUID_STIFFNESS, 0)

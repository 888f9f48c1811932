"""Energy minimization on the surface where the constraints hold.

Each coordinate is scaled by the root of its atom's stiffness, so that loose water and tight bonds
relax together. The constraint solver takes those stiffnesses for masses. Its projections are then
orthogonal in the scaled coordinates, so a projected force points downhill for any true masses.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol

import mlx.core as mx
import numpy as np

from .. import _simt
from ..forces.libraries import ConstraintSolver
from ..forces.transfer import rows_of
from ..model.arrays import Floats
from ..system import System
from .lbfgs import History, Step
from .snapshot import Snapshot


class Surface(Protocol):
    """The potential energy. Each method first places the virtual sites of the snapshot."""

    def measure(self, snapshot: Snapshot) -> tuple[Snapshot, Mapping[str, float], mx.array]:
        """The snapshot, its energy by term, and (atoms, 4) forces."""
        ...

    def queue(self, snapshot: Snapshot) -> tuple[Snapshot, mx.array, mx.array]:
        """The same without a wait, and with a float32 total. That is NaN if a list overflows."""
        ...


# No atom moves further in an iteration, in nm, so that none passes through another.
LONGEST_MOVE = 0.03
# Above this force, in kJ/mol/nm, atoms overlap, and the energy says little of where to go.
CLASH, CLASH_MOVE, CLASH_ITERATIONS = 1e5, 0.01, 300
# How firmly its surroundings hold an atom of a liquid, in kJ/mol/nm^2. Its bonds add to that.
LIQUID_STIFFNESS = 5e4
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
    forces: mx.array  # (atoms, 4): along the surface, in the scaled coordinates
    rms_force: float


class Minimizer:
    """`point` is where it stands, also after an interruption."""

    def __init__(
        self,
        system: System,
        solver: Callable[[System], ConstraintSolver],
        surface: Surface,
        snapshot: Snapshot,
    ) -> None:
        self._surface, stiffness = surface, _stiffness(system)
        self._constraints = solver(dataclasses.replace(system, masses=stiffness))
        self._count = max(int(np.count_nonzero(stiffness)), 1)
        inverse = np.divide(1, stiffness, out=np.zeros_like(stiffness), where=stiffness > 0)
        self._stiffness, self._root, self._inverse_root, self._inverse = (
            rows_of(np.repeat(values[:, None], 3, axis=1))
            for values in (stiffness, np.sqrt(stiffness), np.sqrt(inverse), inverse)
        )
        self._movable = self._root > 0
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
        squares = mx.square(self.point.forces * self._root).sum(axis=1)
        return math.sqrt(float(_simt.to_host(squares.max())))

    def _iterations(self) -> Iterator[Point]:
        yield from self._separate()
        if math.isfinite(self.point.energy):
            yield from self._descend()

    def _separate(self) -> Iterator[Point]:
        """Push overlapping atoms apart, each along its own force, whatever the energy does."""
        random = np.random.default_rng(0)
        for _ in range(CLASH_ITERATIONS):
            forces = self.point.forces * self._root
            largest = mx.abs(forces).max(axis=1, keepdims=True)
            if math.isfinite(self.point.energy) and _simt.to_host(largest.max()) < CLASH:
                return
            push = forces / mx.maximum(largest, CLASH / 10)
            # Atoms at the same place have no direction to part in.
            jitter = rows_of(random.uniform(-1, 1, (len(push), 3))) * self._movable
            push = mx.where(mx.isfinite(largest) & ~mx.isnan(push), push, jitter)
            for length in CLASH_MOVE, CLASH_MOVE / 4:
                move, status = self._solve(push * length)
                if not _simt.to_host(status).any():
                    self.point = self._at(self.point.snapshot.moved(move))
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
        start, direction = self.point, history.direction() * self._inverse_root
        lengths = mx.sqrt((direction * direction).sum(axis=1, keepdims=True))
        direction = direction * (LONGEST_MOVE / mx.maximum(lengths, LONGEST_MOVE))
        for _ in range(10):
            shorter = 0.3
            if (trial := self._try(direction, history)) is not None:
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
            direction = direction * min(max(shorter, 0.1), 0.5)
        return False

    def _try(self, displacement: mx.array, history: History) -> tuple[Point, Step] | None:
        """None if the constraints cannot be met. A GPU is waited for only once."""
        move, status = self._solve(displacement)
        snapshot, energy, forces = self._surface.queue(self.point.snapshot.moved(move))
        along, squares = self._along_surface(snapshot, forces)
        vectors, dots = history.trial(move * self._root, along)
        read = status.max(), energy, squares, dots
        failed, energies, sums, products = _simt.read_staged(*map(_simt.staged, read))
        if failed[0]:
            return None
        if math.isfinite(energies[0]):
            total = float(energies[0])
            noise = max(self.point.noise, ENERGY_NOISE * abs(total))
            end = self._point(snapshot, total, noise, along, float(sums[0]))
        else:  # perhaps a list has to grow
            end = self._at(snapshot)
            vectors, dots = history.trial(move * self._root, end.forces)
            products = _simt.to_host(dots).ravel()
        return end, Step(vectors, *products[: dots.size].reshape(dots.shape).astype(np.float64))

    def _solve(self, displacement: mx.array) -> tuple[mx.array, mx.array]:
        snapshot = self.point.snapshot
        return self._constraints.solve(snapshot.near_box, snapshot.corrections, displacement, None)

    def _at(self, snapshot: Snapshot) -> Point:
        snapshot, terms, forces = self._surface.measure(snapshot)
        along, squares = self._along_surface(snapshot, forces)
        energy, noise = sum(terms.values()), ENERGY_NOISE * sum(map(abs, terms.values()))
        return self._point(snapshot, energy, noise, along, float(_simt.to_host(squares)))

    def _point(
        self, snapshot: Snapshot, energy: float, noise: float, forces: mx.array, squares: float
    ) -> Point:
        return Point(snapshot, energy, noise, forces, math.sqrt(squares / self._count))

    def _along_surface(self, snapshot: Snapshot, forces: mx.array) -> tuple[mx.array, mx.array]:
        """What the constraints leave of the forces: scaled, and as the sum of their squares."""
        # This can only fail where the positions' constraints would, or for the NaN of a clash.
        along, _ = self._constraints.solve_velocities(
            snapshot.near_box,
            snapshot.corrections,
            mx.where(self._movable, forces, 0) * self._inverse,
            None,
        )
        return along * self._root, mx.square(along * self._stiffness).sum()


def _stiffness(system: System) -> Floats:
    """Of each atom, in units of LIQUID_STIFFNESS. Zero for one that cannot move by itself."""
    bonds = system.harmonic_bonds
    of_bonds = np.bincount(bonds.atoms.ravel(), np.abs(bonds.k).repeat(2), system.atoms)
    return np.where(system.masses > 0, 1 + of_bonds / LIQUID_STIFFNESS, 0)

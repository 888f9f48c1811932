"""The Verlet lifecycle that all representations share."""

from collections.abc import Callable
from typing import Any, TypeVar

import mlx.core as mx
import numpy as np

from ._builder import ScheduleBuilder
from ._check import SCHEDULE
from ._exclusions import Exclusions
from ._find import check_method, search
from ._grid import Method
from ._lattice import times
from ._pair_kernel import PairKernel
from ._pairs import PaddedPairs, Pairs, padded, room_for
from ._scheduled import PairResult, PlacedSchedule, Scheduled, evaluate
from ._separations import Searched
from ._simt.arguments import traced
from ._structure import Structure, Values, checked_lengths, exclusions_of, structure_of
from ._tiles import Tiles, tiles_of
from ._transfer import download

View = TypeVar("View")


class NeighborList:
    """A Verlet list, which searches again only when moving atoms have used up its skin.

    Each representation is made when it is first asked for. The arguments are copied, and cannot be
    changed: make a new list.

    Args:
        cutoff: The distance within which pairs are wanted, in any unit of length.
        skin: How much further to search, in that unit. The default is a tenth of the cutoff.
        exclusions: (n, 2) atoms, or `Exclusions`: pairs whose nearest image is left out.
        half: Whether to list each pair once, with `i <= j`, and not from both ends.
        periodic: One flag, or one for each box vector.
        batch: (atoms,), the system of each atom. Then `box` may be (systems, 3, 3), and `periodic`
            (systems, 3).
        method: "cells" sorts atoms into cells, "dense" tests all pairs, and "auto" takes the latter
            for small systems.
    """

    def __init__(
        self,
        cutoff: float,
        skin: float | None = None,
        exclusions: Values = None,
        half: bool = False,
        *,
        periodic: Values = True,
        batch: Values = None,
        method: Method = "auto",
    ) -> None:
        cutoff, _ = checked_lengths(cutoff)
        self._cutoff, self._skin = checked_lengths(cutoff, cutoff / 10 if skin is None else skin)
        check_method(method)
        self._half, self._method = bool(half), method
        self._periodic, self._batch = _snapshot(periodic, "periodic"), _snapshot(batch, "batch")
        self._excluded = _snapshot(exclusions, "exclusions")
        # The latest positions and box, if a transform may ask for a derivative by them.
        self._traced: list[mx.array] = []
        self._exclusions: Exclusions | None = None
        self._generation = 0
        self._structures: tuple[Structure, Structure] | None = None
        # What lasts until the next build, and what only until the next update.
        self._lasting: dict[str, Any] = {}
        self._current: dict[str, Any] = {}
        self._capacity = self._tile_capacity = 0
        self._builder: ScheduleBuilder | None = None

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and type(self) is NeighborList:
            raise AttributeError(f"cannot set {name}: make a new NeighborList, or call update")
        super().__setattr__(name, value)

    @property
    def cutoff(self) -> float:
        """The distance within which pairs are wanted."""
        return self._cutoff

    @property
    def skin(self) -> float:
        """How far beyond the cutoff a search reaches."""
        return self._skin

    @property
    def generation(self) -> int:
        """The number of builds so far."""
        return self._generation

    def build(self, positions: Values, box: Values = None) -> "NeighborList":
        """Start again from these positions, needed or not.

        Args:
            positions: (atoms, 3), in the unit of the cutoff, inside the box or not.
            box: Three lengths, or the (3, 3) box vectors as rows, in that unit. None is open space.

        Returns:
            The list itself.
        """
        self._restart(self._structure(positions, box))
        self._traced = traced(positions, box)
        return self

    def update(self, positions: Values, box: Values = None) -> bool:
        """Move to these positions and this box, and build again if the skin is used up.

        Args:
            positions: (atoms, 3), in the unit of the cutoff, inside the box or not.
            box: Three lengths, or the (3, 3) box vectors as rows, in that unit. None is open space.

        Returns:
            Whether that took a new build.
        """
        now = self._structure(positions, box)
        generation = self._generation
        if self._structures is None or not self._holds(self._structures[0], now):
            self._restart(now)
        else:
            self._structures, self._current = (self._structures[0], now), {}
        self._traced = traced(positions, box)
        return self._generation > generation

    @property
    def pairs(self) -> Pairs:
        """Exactly the pairs within the cutoff, at the latest positions."""
        return _kept(self._current, "pairs", lambda: self._search(self._state()[1], self._cutoff))

    @property
    def padded(self) -> PaddedPairs:
        """The pairs within cutoff + skin at the last build. The arrays only ever grow."""

        def make() -> PaddedPairs:
            built, reach = self._state()[0], self._cutoff + self._skin
            pairs = self._search(built, reach)
            self._capacity = room_for(max(len(pairs.i), 1), self._capacity) if built.atoms else 0
            return padded(pairs, Searched.of(built), self._capacity, reach)

        return _kept(self._lasting, "padded", make)

    @property
    def tiles(self) -> Tiles:
        """The pairs of `padded` in masked 4x4 tiles. In a half list, i may be above j."""

        def make() -> Tiles:
            built, reach = self._state()[0], self._cutoff + self._skin
            pairs = self._search(built, reach)
            tiles = tiles_of(pairs, built, reach, self._half, self._tile_capacity)
            self._tile_capacity = len(tiles.left)
            return tiles

        return _kept(self._lasting, "tiles", make)

    @property
    def schedule(self) -> Scheduled:
        """The 32-atom schedule, which has each pair once, and the latest positions in its box."""
        built, now = self._state()
        if not SCHEDULE.use_kernels():
            raise RuntimeError("a schedule needs kernels, which do not work here: use padded")

        def make() -> PlacedSchedule:
            placed = PlacedSchedule(
                built, self._cutoff, self._skin, self._exclusions, self._builder
            )
            self._builder = placed.builder
            return placed

        placed = _kept(self._lasting, "schedule", make)
        return _kept(self._current, "schedule", lambda: placed.at(now, self._traced))

    def evaluate(
        self,
        kernel: PairKernel,
        weights: Values = None,
        parameters: Values = None,
        table: Values = None,
    ) -> PairResult:
        """Sum a pair function over every pair within the cutoff, at the latest positions.

        Args:
            kernel: The function.
            weights: (atoms,), which it reads as `w`: charges, say. The default is ones.
            parameters: (atoms, 2), which it reads as `a` and `b`. The default is zeros.
            table: Any array of numbers, which it reads as a flat `table`.

        Returns:
            The energy, forces and virial, in the function's units.
        """
        return evaluate(self.schedule, kernel, weights, parameters, table)

    def _structure(self, positions: Values, box: Values) -> Structure:
        return structure_of(positions, box, self._periodic, self._batch, self._cutoff)

    def _state(self) -> tuple[Structure, Structure]:
        """At the last build, and now."""
        if self._structures is None:
            raise ValueError("this list has no positions yet: call build or update first")
        return self._structures

    def _search(self, structure: Structure, reach: float) -> Pairs:
        return search(structure, reach, self._half, self._exclusions, self._method)

    def _restart(self, now: Structure) -> None:
        if self._exclusions is None or self._exclusions.atoms != now.atoms:
            self._exclusions = exclusions_of(self._excluded, now.atoms)
        self._structures, self._lasting, self._current = (now, now), {}, {}
        self._generation += 1

    def _holds(self, built: Structure, now: Structure) -> bool:
        """Whether no pair from beyond cutoff + skin can have come within the cutoff.

        Motion is measured from where the change of box alone would have carried each atom.
        """
        lattice = built.lattice
        if Searched.of(built) != Searched.of(now) or not np.array_equal(
            lattice.periodic, now.lattice.periodic
        ):
            return False
        carried, stretch = built.positions, 1.0
        if not np.array_equal(built.box, now.box):
            deformation = lattice.inverse @ lattice.in_box(now.box)
            carried = times(carried, deformation, built.system)
            # Gershgorin's bound on the least singular value, which schedules also go by.
            symmetric = (deformation + deformation.mT) / 2
            stretch = (2 * symmetric.diagonal(0, 1, 2) - np.abs(symmetric).sum(axis=2)).min()
        furthest = np.sqrt(((now.positions - carried) ** 2).sum(axis=0).max(initial=0))
        return bool(stretch * (self._cutoff + self._skin) - 2 * furthest >= self._cutoff)


def _kept(views: dict[str, Any], name: str, make: Callable[[], View]) -> View:
    if name not in views:
        views[name] = make()
    view: View = views[name]
    return view


def _snapshot(values: Values, name: str) -> Values:
    """A copy, as the caller may write to an array later."""
    if values is None or isinstance(values, Exclusions):
        return values
    return download(values, name).copy()

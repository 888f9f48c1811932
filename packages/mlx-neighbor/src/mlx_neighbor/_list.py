"""The Verlet lifecycle that all representations share."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import mlx.core as mx
import numpy as np

from . import _simt
from ._builder import ScheduleBuilder
from ._check import SCHEDULE, SEARCH
from ._exclusions import Exclusions
from ._given import (
    Cutoffs,
    Given,
    Method,
    Query,
    Values,
    checked_lengths,
    checked_method,
    cutoffs_of,
    exclusions_of,
    given_of,
)
from ._kernel_search import Placed, compared
from ._pair_kernel import PairKernel
from ._pairs import PaddedPairs, Pairs, room_for
from ._plain_search import plain_holds
from ._scheduled import PairResult, PlacedSchedule, Scheduled, evaluate
from ._search import boxes_in, check_values, exact_search, sized_search
from ._simt.arguments import traced
from ._structure import Structure, structure_of
from ._tiles import Tiles, tiles_of
from ._transfer import download, upload

View = TypeVar("View")


class Visit:
    """The positions and box of one call, copied. They go to the host only if they are asked for."""

    def __init__(self, given: Given, cutoffs: Cutoffs, skin: float, method: Method) -> None:
        self.given = given._replace(positions=_copy(given.positions), box=_copy(given.box))
        self._cutoffs, self._skin, self.boxes = cutoffs, skin, 0
        self.placed = None
        if given.atoms and SEARCH.use_kernels():
            self.placed = Placed(self.given, cutoffs.longest + skin, method)

    @functools.cached_property
    def structure(self) -> Structure:
        return structure_of(self.given, self._cutoffs)

    def check_against(self, built: "Visit | None") -> bool:
        """Raise for bad values, and return whether a search of `built` holds for these."""
        then = built if built is not None and built.kind == self.kind else self
        if self.placed is not None and then.placed is not None:
            note, holds = compared(self.placed, then.placed, self._cutoffs, self._skin)
            self.boxes = boxes_in(self.given, self._cutoffs, note)
        else:
            self.boxes, longest = self.structure.boxes, self._cutoffs.longest
            holds = then.boxes == self.boxes and plain_holds(
                then.structure, self.structure, longest, self._skin
            )
        return holds and then is built and then.boxes == self.boxes

    @property
    def kind(self) -> tuple[object, ...]:
        return self.given.atoms, self.given.systems, self.given.box is None


class NeighborList:
    """A Verlet list, which searches again only when moving atoms have used up its skin.

    Each representation is made when it is first asked for. The arguments are copied, and cannot be
    changed: make a new list.

    Args:
        cutoff: The distance within which pairs are wanted, in any unit of length. With `species`,
            a table or a dictionary as in `find_pairs`.
        skin: How much further to search, in that unit. The default is a tenth of the longest
            cutoff.
        exclusions: (n, 2) atoms, or `Exclusions`: pairs whose nearest image is left out.
        half: Whether to list each pair once, with `i <= j`, and not from both ends.
        periodic: One flag, or one for each box vector.
        batch: (atoms,), the system of each atom. Then `box` may be (systems, 3, 3), and `periodic`
            (systems, 3).
        species: (atoms,) integers from zero, such as atomic numbers.
        method: As in `find_pairs`.
    """

    def __init__(
        self,
        cutoff: Values,
        skin: float | None = None,
        exclusions: Values = None,
        half: bool = False,
        *,
        periodic: Values = True,
        batch: Values = None,
        species: Values = None,
        method: Method = "auto",
    ) -> None:
        self._cutoffs = cutoffs_of(cutoff, species)
        _, self._skin = checked_lengths(self.cutoff, self.cutoff / 10 if skin is None else skin)
        self._half, self._method = bool(half), checked_method(method)
        self._periodic = periodic if type(periodic) is bool else _snapshot(periodic, "periodic")
        self._batch, self._species = _labels(batch, "batch"), _labels(species, "species")
        self._excluded = _snapshot(exclusions, "exclusions")
        # The latest positions and box, if a transform may ask for a derivative by them.
        self._traced: list[mx.array] = []
        self._exclusions: Exclusions | None = None
        self._generation = 0
        self._visits: tuple[Visit, Visit] | None = None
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
        """The distance within which pairs are wanted: the longest, if it depends on species."""
        return self._cutoffs.longest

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
        now = self._visit(positions, box)
        now.check_against(None)
        self._restart(now)
        self._traced = traced(positions, box)
        return self

    def update(self, positions: Values, box: Values = None) -> bool:
        """Move to these positions and this box, and build again if the skin is used up.

        MLX arrays stay on the device, and only the answer is read.

        Args:
            positions: (atoms, 3), in the unit of the cutoff, inside the box or not.
            box: Three lengths, or the (3, 3) box vectors as rows, in that unit. None is open space.

        Returns:
            Whether that took a new build.
        """
        built = self._visits[0] if self._visits else None
        now = self._visit(positions, box)
        holds = now.check_against(built)
        if built and holds:
            self._visits, self._current = (built, now), {}
        else:
            self._restart(now)
        self._traced = traced(positions, box)
        return not holds

    @property
    def pairs(self) -> Pairs:
        """Exactly the pairs within the cutoff, at the latest positions."""
        now = self._state()[1]
        return _kept(self._current, "pairs", lambda: exact_search(now.given, self._query(0)))

    @property
    def padded(self) -> PaddedPairs:
        """The pairs within cutoff + skin at the last build. The arrays only ever grow."""

        def make() -> PaddedPairs:
            built, size = self._state()[0], functools.partial(room_for, capacity=self._capacity)
            pairs = sized_search(built.given, self._query(self._skin), size, built.placed)
            self._capacity = len(pairs.i)
            return pairs

        return _kept(self._lasting, "padded", make)

    @property
    def tiles(self) -> Tiles:
        """The pairs of `padded` in masked 4x4 tiles. In a half list, i may be above j."""

        def make() -> Tiles:
            built, reach = self._state()[0], self.cutoff + self._skin
            pairs = exact_search(built.given, self._query(self._skin), built.placed)
            tiles = tiles_of(pairs, built.structure, reach, self._half, self._tile_capacity)
            self._tile_capacity = len(tiles.left)
            return tiles

        return _kept(self._lasting, "tiles", make)

    @property
    def schedule(self) -> Scheduled:
        """The 32-atom schedule, which has each pair once, and the latest positions in its box."""
        built, now = self._state()
        if self._species is not None:
            raise ValueError("a schedule has one cutoff for all species: use padded or tiles")
        if not SCHEDULE.use_kernels():
            raise RuntimeError("a schedule needs kernels, which do not work here: use padded")

        def make() -> PlacedSchedule:
            placed = PlacedSchedule(
                built.structure, self.cutoff, self._skin, self._exclusions, self._builder
            )
            self._builder = placed.builder
            return placed

        placed = _kept(self._lasting, "schedule", make)
        return _kept(self._current, "schedule", lambda: placed.at(now.structure, self._traced))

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

    def _visit(self, positions: Values, box: Values) -> Visit:
        given = given_of(positions, box, self._periodic, self._batch, self._species)
        check_values(given)
        return Visit(given, self._cutoffs, self._skin, self._method)

    def _state(self) -> tuple[Visit, Visit]:
        """At the last build, and now."""
        if self._visits is None:
            raise ValueError("this list has no positions yet: call build or update first")
        return self._visits

    def _query(self, skin: float) -> Query:
        return Query(self._cutoffs.plus(skin), self._half, self._exclusions, self._method)

    def _restart(self, now: Visit) -> None:
        if self._exclusions is None or self._exclusions.atoms != now.given.atoms:
            self._exclusions = exclusions_of(self._excluded, now.given.atoms)
        self._visits, self._lasting, self._current = (now, now), {}, {}
        self._generation += 1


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


def _labels(values: Values, name: str) -> Values:
    """A copy of integers for each atom, kept on the device if int32 holds them."""
    labels = _snapshot(values, name)
    fits = labels is not None and labels.dtype.kind in "iu" and (abs(labels) < 2**31 - 1).all()
    return upload(labels)[0] if fits else labels


def _copy(values: Values) -> Values:
    """The caller may assign to its array later. An MLX array's copy shares its memory till then."""
    if isinstance(values, mx.array):
        return mx.stop_gradient(values) if _simt.in_transform() else values.astype(values.dtype)
    return None if values is None else np.array(values)

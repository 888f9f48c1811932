"""Makes the pair lists, and keeps their search plan in step with the box, skin and list size."""

import functools

import mlx.core as mx

from mlx_neighbor import Exclusions, NeighborList, Schedule

from .. import _simt
from ..model.arrays import Floats
from ..model.box import least_width
from ..protocols import NeighborSearch
from .forces import ForceField, Lists
from .frame import Frame, Snapshot, unwrapped
from .pairs import Listed
from .transform import Transform


class ListMaker:
    def __init__(self, field: ForceField, exclusions: Exclusions, transform: Transform) -> None:
        self._field, self._exclusions, self.transform = field, exclusions, transform
        self._cutoff = field.system.nonbonded.cutoff
        self._search: NeighborSearch | None = None
        self.planned = field.planned_box, -1.0, 0  # the box, skin and room of the search
        self._custom: dict[str, NeighborList] = {}
        self._prune = functools.cache(functools.partial(transform.compiled, _pruned))

    def for_replicas(self, replicas: int) -> "ListMaker":
        return ListMaker(self._field, self._exclusions, self.transform._replace(replicas=replicas))

    def widest_skin(self, box: Floats) -> float:
        """What a schedule allows in this box, in steps coarse enough to stay put as it changes."""
        return min(int(10 * (0.93 * least_width(box) / self._cutoff - 1)) / 10, 1) * self._cutoff

    def suffices(self, box: Floats, needed: int) -> bool:
        search = self._search
        return search is None or (search.covers(box) and 0 <= needed <= search.capacity)

    def prepare(self, box: Floats, skin: float, needed: int = 0) -> None:
        """Get ready for lists in `box` with this skin, of about `needed` words."""
        search = self._search
        if skin != self.planned[1] or not (search is None or search.covers(box)):
            self.plan_search(box, skin, needed)
        elif search is not None and needed and not 1.03 <= search.capacity / needed <= 1.3:
            self.plan_search(self.planned[0], skin, needed)

    def plan_search(self, box: Floats, skin: float, room: int) -> None:
        self.planned = box, skin, room
        # The outer list's wear then vouches for these too, even in a box that has changed.
        self._custom = {
            name: NeighborList(force.cutoff, skin=1.2 * skin + 0.1 * force.cutoff)
            for name, force in self._field.custom.items()
            if force.cutoff is not None
        }
        if self._field.kernels:
            atoms = self._exclusions.atoms
            search = self._field.libraries.neighbors(
                atoms, box, self._cutoff, skin, self._exclusions
            )
            self._search = search.with_room_for(room)
            self._build = self.transform.compiled(self._schedule, self._search)

    def build(self, frame: Frame) -> tuple[Frame, Lists]:
        """Lazy, unless a custom force has a list of its own."""
        if not self._field.kernels:
            rows = self._field.pairs.pack(None, frame, self._field.charges)
            return frame._replace(rows=rows, forces={}), Lists(None, self._custom)
        for neighbors in self._custom.values():
            # Steps queued after a failed one have wild positions, which a search would refuse.
            # They are never kept, so the old list will do.
            positions = unwrapped(frame)
            if _simt.to_host((mx.abs(positions) < 1e6 * neighbors.cutoff).all()):
                neighbors.build(positions, frame.box)
        custom = {name: neighbors.padded for name, neighbors in self._custom.items()}
        listed, rows = self._build(frame.positions, frame.corrections, frame.box)
        return frame._replace(rows=rows, forces={}), Lists(listed, custom)

    def prune(self, frame: Frame, lists: Lists, skin: float) -> Lists:
        if lists.pairs is None:
            return lists
        schedule = self._prune(skin)(lists.pairs.schedule, frame.rows)
        return lists._replace(pairs=lists.pairs._replace(schedule=schedule))

    def remake(
        self, frame: Frame, built: Snapshot, pruned: Snapshot | None, skin: float
    ) -> tuple[Frame, Lists]:
        """The lists that were built and pruned at those points, as they stand at `frame`."""

        @self.transform.each
        def brought_to(frame: Frame, lists: Lists) -> tuple[Frame, Lists]:
            pairs = self._field.pairs
            lists = lists._replace(pairs=pairs.in_box(lists.pairs, frame.box))
            return frame._replace(rows=pairs.pack(lists.pairs, frame, self._field.charges)), lists

        lists = self.build(frame._replace(**built._asdict()))[1]
        if pruned is not None:
            lists = self.prune(*brought_to(frame._replace(**pruned._asdict()), lists), skin)
        return brought_to(frame, lists)

    def _schedule(
        self, search: NeighborSearch, positions: mx.array, corrections: mx.array, box: mx.array
    ) -> tuple[Listed, mx.array]:
        schedule, rows = search.build(positions, self._field.charges, box, corrections)
        return self._field.pairs.listed(schedule), rows


def _pruned(skin: float, schedule: Schedule, rows: mx.array) -> Schedule:
    return schedule.pruned(rows, skin)

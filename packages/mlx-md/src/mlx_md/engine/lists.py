"""Makes the pair lists, and keeps their search in step with the box, the skin and their size."""

import functools
from typing import NamedTuple

import mlx.core as mx
from mlx.utils import tree_map

from mlx_neighbor import Exclusions, NeighborList, PaddedPairs, Schedule

from .. import _simt
from ..dynamics.snapshot import Snapshot
from ..forces.force_field import ForceField
from ..forces.interface import Lists, unwrapped
from ..forces.libraries import Libraries, NeighborSearch
from ..model.arrays import Floats
from ..model.box import least_width
from .transform import Transform


class Origin(NamedTuple):
    """Where a list was made, which is enough to make it again."""

    near_box: mx.array
    corrections: mx.array
    box: mx.array

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Origin":
        return cls(snapshot.near_box, snapshot.corrections, snapshot.box)


class SearchPlan(NamedTuple):
    box: Floats
    skin: float  # nm
    room: int  # the words that a list is expected to take, or zero if that is not known


class ListMaker:
    def __init__(
        self, field: ForceField, libraries: Libraries, exclusions: Exclusions, transform: Transform
    ) -> None:
        self._field, self._libraries, self._exclusions = field, libraries, exclusions
        self.transform = transform
        self.planned: SearchPlan | None = None
        self._cutoff = field.system.nonbonded.cutoff
        self._search: NeighborSearch | None = None
        self._padded: dict[str, list[NeighborList]] = {}  # for each replica
        self._prune = functools.cache(functools.partial(transform.compiled, _pruned))

    def another(self, transform: Transform) -> "ListMaker":
        """For the same forces, with a search of its own."""
        return ListMaker(self._field, self._libraries, self._exclusions, transform)

    @property
    def waits(self) -> bool:
        """Whether making lists waits for the device, and so cannot be compiled."""
        return any(force.cutoff is not None for force in self._field.forces.values())

    def widest_skin(self, box: Floats) -> float:
        """What a schedule allows in this box, in steps coarse enough to stay put as it changes."""
        return min(int(10 * (0.93 * least_width(box) / self._cutoff - 1)) / 10, 1) * self._cutoff

    def suffices(self, box: Floats, needed: int) -> bool:
        search = self._search
        return search is None or (search.covers(box) and 0 <= needed <= search.capacity)

    def prepare(self, box: Floats, skin: float, needed: int = 0) -> None:
        """Get ready for lists in `box` with this skin, of about `needed` words."""
        search, planned = self._search, self.planned
        if planned is None or skin != planned.skin or not (search is None or search.covers(box)):
            self.plan_search(SearchPlan(box, skin, needed))
        elif search is not None and needed and not 1.03 <= search.capacity / needed <= 1.3:
            self.plan_search(planned._replace(room=needed))

    def plan_search(self, plan: SearchPlan) -> None:
        self.planned = plan
        # With this skin, the check of the outer list vouches for these too, in any box. A box that
        # shrinks uses up the more of a skin, the longer the cutoff is.
        self._padded = {
            name: [
                NeighborList(
                    force.cutoff,
                    skin=max(1.2, force.cutoff / self._cutoff) * plan.skin + 0.1 * force.cutoff,
                )
                for _ in range(self.transform.replicas or 1)
            ]
            for name, force in self._field.forces.items()
            if force.cutoff is not None
        }
        if self._field.kernels:
            atoms, exclusions = self._exclusions.atoms, self._exclusions
            search = self._libraries.neighbors(atoms, plan.box, self._cutoff, plan.skin, exclusions)
            self._search = search.with_room_for(plan.room)
            self._build = self.transform.compiled(self._schedule, self._search)

    def build(self, snapshot: Snapshot) -> tuple[Snapshot, Lists]:
        """Lazy, unless it `waits`. What was known of the forces is dropped."""
        near_box, corrections = snapshot.near_box, snapshot.corrections
        if self._field.kernels:
            schedule, prepared, by_slot = self._build(near_box, corrections, snapshot.box)
            padded = {
                name: self._search_padded(each, snapshot) for name, each in self._padded.items()
            }
            lists = Lists(schedule, prepared, padded)
        else:  # the force field brings these up to date at each evaluation
            lists = Lists(None, {}, {name: each[0] for name, each in self._padded.items()})
            by_slot = self._field.by_slot(near_box, corrections, lists)
        return snapshot.forgetting()._replace(by_slot=by_slot), lists

    def prune(self, snapshot: Snapshot, lists: Lists, skin: float) -> Lists:
        if lists.schedule is None:
            return lists
        return lists._replace(schedule=self._prune(skin)(lists.schedule, snapshot.by_slot))

    def remake(
        self, snapshot: Snapshot, built: Origin, pruned: Origin | None, skin: float
    ) -> tuple[Snapshot, Lists]:
        """The lists that were built and pruned at those points, as they stand at `snapshot`."""

        @self.transform.each
        def brought_to(at: Snapshot, lists: Lists) -> tuple[Snapshot, Lists]:
            lists = lists.in_box(at.box)
            by_slot = self._field.by_slot(at.near_box, at.corrections, lists)
            return at._replace(by_slot=by_slot), lists

        lists = self.build(snapshot._replace(**built._asdict()))[1]
        if pruned is not None:
            lists = self.prune(*brought_to(snapshot._replace(**pruned._asdict()), lists), skin)
        return brought_to(snapshot, lists)

    def _schedule(
        self, search: NeighborSearch, near_box: mx.array, corrections: mx.array, box: mx.array
    ) -> tuple[Schedule, dict[str, mx.array], mx.array]:
        schedule, by_slot = search.build(near_box, self._field.charges, box, corrections)
        prepared = {name: force.prepare(schedule) for name, force in self._field.forces.items()}
        return schedule, {name: a for name, a in prepared.items() if a is not None}, by_slot

    def _search_padded(self, searches: list[NeighborList], snapshot: Snapshot) -> PaddedPairs:
        stacked = self.transform.replicas is not None
        for k, neighbors in enumerate(searches):
            arrays = snapshot.near_box, snapshot.images, snapshot.box
            near_box, images, box = (array[k, ...] if stacked else array for array in arrays)
            positions = unwrapped(near_box, images, box)
            # Steps queued after a failed one have wild positions, which a search would refuse.
            # They are never kept, so any list will do.
            sane = (mx.abs(positions) < 1e6 * neighbors.cutoff).all() & mx.isfinite(box).all()
            if _simt.to_host(sane):
                neighbors.build(positions, box)
        if not stacked:
            return searches[0].padded
        capacity = max(len(neighbors.padded.i) for neighbors in searches)
        each = [neighbors.padded.padded_to(capacity) for neighbors in searches]
        stack: PaddedPairs = tree_map(lambda *arrays: mx.stack(list(arrays)), *each)
        return stack


def _pruned(skin: float, schedule: Schedule, by_slot: mx.array) -> Schedule:
    return schedule.pruned(by_slot, skin)

"""Makes the pair lists, and keeps their search in step with the box, the skin and their size."""

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import mlx.core as mx

from mlx_neighbor import Region, Schedule, occupied_region

from .. import _simt
from ..dynamics.snapshot import Snapshot
from ..forces.force_field import ForceField
from ..forces.interface import Lists
from ..forces.libraries import Libraries, NeighborSearch
from ..model.arrays import Floats
from ..model.box import box_or_none, least_width, volume_of
from .padded import PaddedSearch
from .transform import Transform

# Stands in where no force has a list. An atom that goes this far in a step, in nm, has blown up.
CUTOFF_WITHOUT_LISTS = 10.0
# With fewer atoms than this to a cube of the cutoff, a box may be nearly empty. Water has 73.
SPARSE = 8.0
# So many spare words in a list are not worth the compiling that a new shape takes.
LITTLE_ROOM = 1 << 18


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
    region: Region | None = None  # where the atoms are, in open space or a nearly empty box
    pairs: dict[str, int] | None = None  # by force, the room in its padded list, if that is known


class ListMaker:
    """Boxes are on the host, and are `NO_BOX` if the system has none."""

    def __init__(self, field: ForceField, libraries: Libraries, transform: Transform) -> None:
        self._field, self._libraries = field, libraries
        self.transform = transform
        self._planned: SearchPlan | None = None
        self.region: Region | None = None  # for the next plan
        # In nm: the length by which skins are chosen.
        self.cutoff = field.cutoff or field.padded_cutoff or CUTOFF_WITHOUT_LISTS
        self.searches: tuple[NeighborSearch, ...] = ()  # for each pair list
        self._padded: PaddedSearch | None = None
        self._prune = functools.cache(functools.partial(transform.compiled, _pruned))

    def another(self, transform: Transform) -> "ListMaker":
        """For the same forces, with searches of its own."""
        return ListMaker(self._field, self._libraries, transform)

    @property
    def padded_pairs(self) -> int:
        """The room in all padded lists of one replica."""
        return sum(self._padded.capacities.values()) if self._padded else 0

    @property
    def planned(self) -> SearchPlan | None:
        if self._planned is None or self._padded is None or self._padded.measures:
            return self._planned
        return self._planned._replace(pairs=dict(self._padded.capacities))

    @property
    def is_idle(self) -> bool:
        """Whether no force has any list."""
        return not (self._field.cutoff or self._field.padded_cutoff)

    @property
    def has_only_schedules(self) -> bool:
        """Whether it makes lists, and all of them in kernels."""
        return self._field.kernels and bool(self._field.cutoff) and not self._field.padded_cutoff

    def widest_skin(self, box: Floats) -> float:
        """What a schedule allows in this box, in steps coarse enough to stay put as it changes."""
        if not (self._field.cutoff and self._field.periodic):
            return self.cutoff
        return min(int(10 * (0.93 * least_width(box) / self.cutoff - 1)) / 10, 1) * self.cutoff

    def suffices(self, box: Floats, needed: int) -> bool:
        return self._covers(box) and all(0 <= needed <= each.capacity for each in self.searches)

    def make_room(self, overflows: Iterable[Mapping[str, mx.array]]) -> bool:
        """Enlarge padded lists that have overflowed, by `Lists.overflows`. False if none has."""
        return self._padded is not None and self._padded.make_room(overflows)

    def locate_atoms(self, snapshot: Snapshot, box: Floats) -> None:
        """Set the `region`, and have the next padded lists fitted to their pairs.

        Unless the box is well filled, that waits for the device.
        """
        field = self._field
        if self._padded:
            self._padded.measures = True
        is_full = field.periodic and field.system.atoms * field.cutoff**3 > SPARSE * volume_of(box)
        if is_full or not (field.kernels and field.pair_lists):
            self.region = None
        else:
            positions, reach = _simt.to_host(snapshot.near_box)[..., :3], 1.3 * field.cutoff
            self.region = occupied_region(positions, box_or_none(box), reach, self.region)

    def prepare(self, box: Floats, skin: float, needed: int = 0) -> None:
        """Get ready for lists in `box` with this skin, of about `needed` words."""
        planned = self.planned
        same = planned is not None and (skin, self.region) == (planned.skin, planned.region)
        if planned is None or not (same and self._covers(box)):
            self.plan_search(SearchPlan(box, skin, needed, self.region))
        elif needed and not all(_is_fitted(each.capacity, needed) for each in self.searches):
            self.plan_search(planned._replace(room=needed))

    def plan_search(self, plan: SearchPlan) -> None:
        self._planned, self.region, field = plan._replace(pairs=None), plan.region, self._field
        if field.padded_cutoff:
            self._padded = PaddedSearch(field, self.transform, plan.skin, plan.pairs or {})
        if field.kernels and field.pair_lists:
            box, within = box_or_none(plan.box), {"region": plan.region} if plan.region else {}
            self.searches = tuple(
                self._libraries.neighbors(
                    field.system.atoms, box, wanted.cutoff, plan.skin, exclusions, **within
                ).with_room_for(plan.room)
                for wanted, exclusions in zip(field.pair_lists, field.exclusions, strict=True)
            )
            self._build = self.transform.compiled(self._schedules, self.searches)

    def build(self, snapshot: Snapshot) -> tuple[Snapshot, Lists]:
        """Lazy, unless padded lists are being fitted. What was known of the forces is dropped."""
        near_box, corrections = snapshot.near_box, snapshot.corrections
        if not self._field.kernels:  # the force field brings these up to date at each evaluation
            lists = Lists((), {}, self._padded.for_plain_route if self._padded else {})
            by_slot = self._field.by_slot(near_box, corrections, lists)
            return snapshot.forgetting()._replace(by_slot=by_slot), lists
        lists, by_slot = Lists((), {}, {}), near_box
        if self.searches:
            lists, by_slot = self._build(near_box, corrections, snapshot.box)
        if self._padded:
            padded, made_at = self._padded.build(snapshot)
            lists = lists._replace(padded=padded, made_at=made_at)
        return snapshot.forgetting()._replace(by_slot=by_slot), lists

    def build_for_one(self, snapshot: Snapshot) -> tuple[Snapshot, Lists]:
        """As `build`, within a function that is transformed as a whole. It makes only schedules."""
        at = snapshot.near_box, snapshot.corrections, snapshot.box
        lists, by_slot = self._schedules(self.searches, *at)
        return snapshot.forgetting()._replace(by_slot=by_slot), lists

    def prune(self, snapshot: Snapshot, lists: Lists, skin: float) -> Lists:
        if not lists.schedules:
            return lists
        arrays = snapshot.by_slot, snapshot.near_box, snapshot.corrections
        return lists._replace(schedules=self._prune(skin)(lists.schedules, *arrays))

    def remake(
        self, snapshot: Snapshot, built: Origin, pruned: Origin | None, skin: float
    ) -> tuple[Snapshot, Lists]:
        """The lists that were built and pruned at those points, as they stand at `snapshot`."""

        @self.transform.each
        def brought_to(at: Snapshot, lists: Lists) -> tuple[Snapshot, Lists]:
            lists = self._field.in_box(lists, at.box)
            by_slot = self._field.by_slot(at.near_box, at.corrections, lists)
            return at._replace(by_slot=by_slot), lists

        lists = self.build(snapshot._replace(**built._asdict()))[1]
        if pruned is not None:
            lists = self.prune(*brought_to(snapshot._replace(**pruned._asdict()), lists), skin)
        return brought_to(snapshot, lists)

    def _covers(self, box: Floats) -> bool:
        return all(search.covers(box_or_none(box)) for search in self.searches)

    def _schedules(
        self,
        searches: tuple[NeighborSearch, ...],
        near_box: mx.array,
        corrections: mx.array,
        box: mx.array,
    ) -> tuple[Lists, mx.array]:
        field = self._field
        cell = box if field.periodic else None
        built = [search.build(near_box, field.charges, cell, corrections) for search in searches]
        schedules = tuple(schedule for schedule, _ in built)
        prepared = {
            name: force.prepare(schedules[field.list_of.get(name, 0)])
            for name, force in field.forces.items()
        }
        kept = {name: arrays for name, arrays in prepared.items() if arrays is not None}
        return Lists(schedules, kept, {}), built[0][1]


def _is_fitted(capacity: int, needed: int) -> bool:
    return 1.03 * needed <= capacity <= max(1.3 * needed, needed + LITTLE_ROOM)


def _pruned(
    skin: float,
    schedules: tuple[Schedule, ...],
    by_slot: mx.array,
    near_box: mx.array,
    corrections: mx.array,
) -> tuple[Schedule, ...]:
    others = (each.pack(near_box, near_box[:, 3], corrections) for each in schedules[1:])
    each_rows = zip(schedules, (by_slot, *others), strict=True)
    return tuple(schedule.pruned(rows, skin) for schedule, rows in each_rows)

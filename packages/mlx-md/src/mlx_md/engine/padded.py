"""Makes the padded lists of forces with a cutoff, on the device and in arrays of a fixed size."""

import functools
from collections.abc import Iterable, Mapping

import mlx.core as mx

import mlx_neighbor
from mlx_neighbor import NeighborList, PaddedPairs, find_padded

from .. import _simt
from ..dynamics.snapshot import Snapshot
from ..forces.force_field import ForceField
from ..forces.interface import unwrapped
from .transform import Transform

# A force does as much work on padding as on pairs, so a list has little room to spare. These are
# shares of the pairs: what a new size has, and the least and the most with which a size is kept.
SPARE, LEAST_SPARE, MOST_SPARE = 0.08, 0.03, 0.25
# In cutoffs. It lets a list that is planned with no skin pass its own check.
LEAST_SKIN = 0.04

Found = tuple[dict[str, PaddedPairs], tuple[mx.array, ...]]  # `padded` and `made_at` of `Lists`


class PaddedSearch:
    """For one skin, in nm. `capacities` are by force, and are measured if they are not given."""

    def __init__(
        self, field: ForceField, transform: Transform, skin: float, capacities: Mapping[str, int]
    ) -> None:
        mlx_neighbor.route()  # so that its first check is not made within a trace
        self._field = field
        self._cutoffs = {name: f.cutoff for name, f in field.forces.items() if f.cutoff is not None}
        self._own_skin = max(skin, LEAST_SKIN * min(self._cutoffs.values()))
        self._skins = dict.fromkeys(self._cutoffs, self._own_skin)
        if field.pair_lists:
            # With these, the check of the first schedule vouches for the padded lists too, in any
            # box. A box that shrinks uses up the more of a skin, the longer the cutoff is.
            checked = field.pair_lists[0].cutoff
            for name, cutoff in self._cutoffs.items():
                self._skins[name] = max(1.2, cutoff / checked) * skin + 0.1 * cutoff
        # A list that is too short still counts its pairs.
        self.capacities = {name: capacities.get(name, _size(0, SPARE)) for name in self._cutoffs}
        self.measures = not capacities  # whether the next search waits, to fit the capacities
        self._compiled = functools.cache(functools.partial(transform.compiled, self._search))

    @functools.cached_property
    def for_plain_route(self) -> dict[str, NeighborList]:
        """Lists that the force field brings up to date at each evaluation."""
        periodic = self._field.system.periodic
        return {
            name: NeighborList(cutoff, self._skins[name], periodic=periodic)
            for name, cutoff in self._cutoffs.items()
        }

    def build(self, snapshot: Snapshot) -> Found:
        found = self._found(snapshot)
        if not self.measures or _simt.in_transform():
            return found
        self.measures, before = False, dict(self.capacities)
        for name, pairs in found[0].items():
            if (needed := _largest(pairs.needed)) < 0:  # a position is lost
                continue
            if not _size(needed, LEAST_SPARE) <= before[name] <= _size(needed, MOST_SPARE):
                self.capacities[name] = _size(needed, SPARE)
        return found if self.capacities == before else self._found(snapshot)

    def make_room(self, overflows: Iterable[Mapping[str, mx.array]]) -> bool:
        """Enlarge the lists that have overflowed, by `Lists.overflows`. False if none has."""
        sizes = [(name, _largest(needed)) for each in overflows for name, needed in each.items()]
        for name, needed in sizes:
            if needed:
                self.capacities[name] = max(self.capacities[name], _size(needed, SPARE))
                self.measures = False
        return any(needed for _, needed in sizes)

    def _found(self, snapshot: Snapshot) -> Found:
        search = self._compiled(tuple(self.capacities.values()))
        found: Found = search(snapshot.near_box, snapshot.images, snapshot.box)
        return found

    def _search(
        self, sizes: tuple[int, ...], near_box: mx.array, images: mx.array, box: mx.array
    ) -> Found:
        field, positions = self._field, unwrapped(near_box, images, box)
        cell, periodic = box if field.periodic else None, field.system.periodic
        padded = {
            name: find_padded(positions, cutoff + self._skins[name], cell, periodic, capacity=size)
            for (name, cutoff), size in zip(self._cutoffs.items(), sizes, strict=True)
        }
        return padded, () if field.pair_lists else (positions, box, mx.array(self._own_skin))


def _largest(counts: mx.array | None) -> int:
    """Of all replicas."""
    assert counts is not None
    return int(_simt.to_host(counts).max())


def _size(needed: int, spare: float) -> int:
    """The count of pairs fluctuates with its root, which matters in a small system."""
    return int(needed * (1 + spare) + 50 * spare * needed**0.5 + 400 * spare)

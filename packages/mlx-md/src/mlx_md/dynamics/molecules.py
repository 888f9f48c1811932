"""Molecules as the box sees them: each is wrapped, and moves with the box, as one rigid body."""

import functools
from pathlib import Path

import mlx.core as mx
import numpy as np

from .. import _simt
from ..forces.geometry import inverse, times
from ..forces.interface import unwrapped
from ..model.arrays import Floats, Indices
from ..system import System
from ..system.molecules import middle_atoms
from .snapshot import Snapshot

_DEFORM = _simt.Kernel(Path(__file__).parent / "kernels" / "deform_box.h", grain=4096)
# No jump counts more box vectors than this, so an absurd position stays absurd, and is reported.
MOST_CROSSINGS = 1e6


class Molecules:
    """A molecule's anchor is its atom nearest the middle. One with a frozen atom is pinned: it
    stays where it is when the box changes."""

    def __init__(self, system: System, positions: Floats) -> None:
        self._system = system
        frozen = system.masses == 0
        frozen[system.site_atoms] = False
        pinned = np.bincount(system.molecules, frozen) > 0
        self._count, self._pinned = len(pinned), pinned[system.molecules]
        self.movable = int((~pinned).sum())
        self.set_anchors(middle_atoms(system.molecules, positions))

    def unpin(self) -> None:
        """Let all molecules move with the box, as OpenMM does. Call it before any step."""
        self._pinned, self.movable = np.zeros_like(self._pinned), self._count
        self.set_anchors(self.anchors)

    def set_anchors(self, anchors: Indices) -> None:
        self.anchors, self._anchors = anchors, _simt.to_device(anchors, np.int32)
        self._follows_anchor = self._anchors
        if self._pinned.any():
            self._follows_anchor = _simt.to_device(np.where(self._pinned, -1, anchors), np.int32)

    def images(self, positions: Floats, box: Floats) -> Floats:
        """For each atom, the periodic image that its molecule is in."""
        if self._system.box is None:
            return np.zeros_like(positions)
        images: Floats = np.floor(positions[self.anchors] @ np.linalg.inv(box))
        return images * self._system.periodic

    def wrapped(self, snapshot: Snapshot) -> Snapshot:
        """Bring back molecules that have left the box, and count that in the images."""
        if self._system.box is None:
            return snapshot
        fractions = times(snapshot.near_box[self._anchors], inverse(snapshot.box))
        crossings = mx.clip(mx.floor(fractions), -2, 2)  # so that each product is exact
        crossings = self._if_periodic(crossings)
        vectors = mx.pad(snapshot.box, [(0, 0), (0, 1)])
        for axis in range(3):
            snapshot = snapshot.moved(-crossings[:, axis : axis + 1] * vectors[axis, ...])
        return snapshot._replace(images=snapshot.images + crossings.astype(mx.int32))

    def with_crossings(
        self, snapshot: Snapshot, displacement: mx.array
    ) -> tuple[Snapshot, mx.array]:
        """Count the box vectors of an (atoms, 3) displacement in the images, and return the rest.

        So a molecule stays within a box's length of the box, however far it jumps.
        """
        if self._system.box is None:
            return snapshot, displacement
        leaders, movable = self._leaders
        back, way = inverse(snapshot.box), displacement[leaders]
        crossings = mx.round(times(way, back))
        cells = mx.floor(times(snapshot.near_box[self._anchors][:, :3] + way, back) - crossings)
        crossings = movable * (crossings + cells - mx.clip(cells, -1, 1))
        crossings = self._if_periodic(mx.clip(crossings, -MOST_CROSSINGS, MOST_CROSSINGS))
        images = snapshot.images + crossings.astype(mx.int32)
        return snapshot._replace(images=images), displacement - times(crossings, snapshot.box)

    def deformed(
        self, snapshot: Snapshot, strain: mx.array, with_anchors: bool, kernels: bool
    ) -> Snapshot:
        """In the box `box + box @ strain`, with each molecule shifted as its centre of mass is, or
        its anchor, which takes no sum. `by_slot` is left out of date."""
        if with_anchors:
            points, follows = snapshot.near_box, self._follows_anchor
        else:
            points = snapshot.near_box + self._to_centers(snapshot)
            follows = self._follows_itself
        if kernels:
            near_box, corrections, box = _DEFORM(
                len(points),
                positions=snapshot.near_box,
                corrections=snapshot.corrections,
                images=snapshot.images,
                follows=follows,
                points=points,
                box=snapshot.box,
                strain=strain,
                new_positions=points.shape,
                new_corrections=points.shape,
                new_box=(3, 3),
            )
            return snapshot.forgetting()._replace(
                near_box=near_box, corrections=corrections, box=box
            )
        change = times(snapshot.box, strain)
        staying = -times(snapshot.images.astype(mx.float32), change)
        shift = mx.where(follows[:, None] < 0, staying, times(points[follows], strain))
        return snapshot.moved(mx.pad(shift, [(0, 0), (0, 1)]))._replace(box=snapshot.box + change)

    def unstrained(self, snapshot: Snapshot) -> mx.array:
        """(atoms, 3): the part of each position that a strain of the box leaves as it is."""
        from_centers = -self._to_centers(snapshot)[:, :3]
        if not self._pinned.any():
            return from_centers
        whole = unwrapped(snapshot.near_box, snapshot.images, snapshot.box)
        return mx.where(self._follows_itself[:, None] < 0, whole, from_centers)

    def center_velocities(self, snapshot: Snapshot) -> mx.array:
        """(atoms, 3): of the centre of mass of each atom's molecule, or zero if that is pinned."""
        return self._means(snapshot.velocities)[:, :3]

    def _if_periodic(self, crossings: mx.array) -> mx.array:
        return crossings * mx.array(self._system.periodic) if self._system.open_axes else crossings

    def _to_centers(self, snapshot: Snapshot) -> mx.array:
        from_anchors = snapshot.near_box - snapshot.near_box[self._anchors]
        return self._means(from_anchors) - from_anchors

    def _means(self, rows: mx.array) -> mx.array:
        """For each atom, the mean of (atoms, 4) `rows` over its molecule, weighted by mass."""
        molecules, weights = self._for_means
        return mx.zeros((self._count, 4)).at[molecules].add(weights * rows)[molecules]

    @functools.cached_property
    def _for_means(self) -> tuple[mx.array, mx.array]:
        molecules, masses = self._system.molecules, self._system.masses * ~self._pinned
        shares = masses / np.maximum(np.bincount(molecules, masses), 1e-30)[molecules]
        return _simt.to_device(molecules, np.int32), _simt.to_device(shares[:, None])

    @functools.cached_property
    def _leaders(self) -> tuple[mx.array, mx.array]:
        """For each atom, the heaviest of its molecule, and 0 if that is pinned or else 1."""
        molecules, masses = self._system.molecules, self._system.masses
        by_mass = np.argsort(-masses, kind="stable")
        heaviest = by_mass[np.unique(molecules[by_mass], return_index=True)[1]]
        movable = _simt.to_device(~self._pinned[:, None])
        return _simt.to_device(heaviest[molecules], np.int32), movable

    @functools.cached_property
    def _follows_itself(self) -> mx.array:
        return _simt.to_device(np.where(self._pinned, -1, np.arange(len(self._pinned))), np.int32)

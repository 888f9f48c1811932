"""Virtual sites: placing them from their parents, and passing their forces back."""

from collections.abc import Sequence
from pathlib import Path

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from ... import _simt
from ...system import System
from ...system.sites import Layout, lay_out, site_offsets

PLACE = _simt.Kernel(Path(__file__).parent / "place_sites.h", grain=2048)
SPREAD = _simt.Kernel(Path(__file__).parent / "spread_sites.h", grain=2048)


class Sites:
    """The virtual sites of `system`. Arrays are float32 (atoms, 4), and their w passes through.

    The xyz of positions and corrections sum to the position. Molecules must be whole. For a system
    without sites, both methods return their arguments and launch nothing. Sites that are built on
    sites take one more launch for each level.
    """

    def __init__(self, system: System, kernels: bool) -> None:
        self._shape = (system.atoms, 4)
        self._levels: list[FusedSites | PlainSites] = []
        for layouts in lay_out(system):
            if kernels:
                self._levels.append(FusedSites(layouts, system.atoms))
            else:
                self._levels.extend(map(PlainSites, layouts))

    def place(self, positions: mx.array, corrections: mx.array) -> tuple[mx.array, mx.array]:
        self._check(positions, corrections)
        for level in self._levels:
            positions, corrections = level.place(positions, corrections)
        return positions, corrections

    def spread(self, positions: mx.array, corrections: mx.array, forces: mx.array) -> mx.array:
        """Move the force on each site to its parents, which leaves none on the site."""
        self._check(positions, corrections, forces)
        for level in reversed(self._levels):
            forces = level.spread(positions, corrections, forces)
        return forces

    def _check(self, *arrays: mx.array) -> None:
        for array in arrays:
            if array.shape != self._shape:
                raise ValueError(f"expected an array of shape {self._shape}, not {array.shape}")


class FusedSites:
    """The sites of one level."""

    def __init__(self, layouts: Sequence[Layout], atoms: int) -> None:
        def upload(values: ArrayLike, dtype: type[np.float32 | np.int32] = np.int32) -> mx.array:
            # A short input would be padded at every launch.
            return _simt.to_device(np.pad(np.ravel(values), (0, 8)), dtype)

        if atoms > 2**24:  # the table holds their numbers as float32
            raise ValueError(f"a system with virtual sites can have {2**24:,} atoms at most")
        first_rows, runs, site_of_row, taken = np.full(atoms, -1), [], [], 0
        for kind, sites, parents, weights, places in layouts:
            count = parents.shape[1]
            first_rows[sites] = taken + (1 + count) * np.arange(len(sites))
            heads = np.c_[places, np.full(len(sites), kind + 4 * count)]
            runs.append(np.hstack([heads[:, None], np.dstack([weights, parents])]).reshape(-1, 4))
            taken += len(runs[-1])
            site_of_row.append(sites.repeat(1 + count))
        table, sites = np.concatenate(runs), np.concatenate(site_of_row)
        self._tables = {"first_rows": upload(first_rows), "table": upload(table, np.float32)}

        is_parent = first_rows[sites] != np.arange(len(table))
        rows = np.flatnonzero(is_parent & table[:, :3].any(axis=1))
        owners = table[rows, 3].astype(np.int32)
        rows = rows[np.argsort(owners, kind="stable")]
        self._roles = {
            "starts": upload(np.r_[0, np.cumsum(np.bincount(owners, minlength=atoms))]),
            "roles": upload(np.c_[rows, sites[rows]]),
        }

    def place(self, positions: mx.array, corrections: mx.array) -> tuple[mx.array, mx.array]:
        placed, remainders = PLACE(
            len(positions),
            positions=positions,
            corrections=corrections,
            placed=positions.shape,
            remainders=positions.shape,
            **self._tables,
        )
        return placed, remainders

    def spread(self, positions: mx.array, corrections: mx.array, forces: mx.array) -> mx.array:
        (totals,) = SPREAD(
            len(positions),
            positions=positions,
            corrections=corrections,
            forces=forces,
            totals=forces.shape,
            **self._tables,
            **self._roles,
        )
        return totals


class PlainSites:
    def __init__(self, layout: Layout) -> None:
        self._kind = layout.kind
        self._sites, self._parents = mx.array(layout.sites), mx.array(layout.parents)
        self._weights, self._places = map(_simt.to_device, (layout.weights, layout.places))

    def place(self, positions: mx.array, corrections: mx.array) -> tuple[mx.array, mx.array]:
        x, fine = positions[:, :3], corrections[:, :3]
        anchors = self._parents[:, 0]
        offsets = self._offsets(x, fine) + fine[anchors]
        rounded = x[anchors] + offsets
        remainders = offsets - (rounded - x[anchors])
        return self._with_sites(positions, rounded), self._with_sites(corrections, remainders)

    def spread(self, positions: mx.array, corrections: mx.array, forces: mx.array) -> mx.array:
        def work(x: mx.array) -> mx.array:
            sites = x[self._parents[:, 0]] + self._offsets(x, corrections[:, :3])
            return (sites * forces[self._sites, :3]).sum()

        passed = mx.pad(mx.grad(work)(positions[:, :3]), [(0, 0), (0, 1)])
        return self._with_sites(forces + passed, mx.zeros((len(self._sites), 3)))

    def _offsets(self, x: mx.array, fine: mx.array) -> mx.array:
        x, fine = x[self._parents], fine[self._parents]
        steps = (x - x[:, :1]) + (fine - fine[:, :1])
        offsets: mx.array = site_offsets(mx, self._kind, steps, self._weights, self._places)
        return offsets

    def _with_sites(self, rows: mx.array, values: mx.array) -> mx.array:
        xyz = mx.put_along_axis(rows[:, :3], self._sites[:, None], values, axis=0)
        return mx.concatenate([xyz, rows[:, 3:]], axis=1)

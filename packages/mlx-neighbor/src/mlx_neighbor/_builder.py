"""Builds schedules on the device, with fixed shapes and without asking the host."""

import copy
import functools
import math
import operator
from dataclasses import dataclass

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from . import _simt
from ._columns import BLOCK, Columns, plan_columns, widths
from ._exclusions import Exclusions
from ._schedule import (
    HEADER_WORDS,
    KERNELS,
    LEFT_WORDS,
    SLOT_BITS,
    BlockList,
    Schedule,
    check_array,
    position_arguments,
)
from ._simt.arguments import as_number
from ._structure import checked_lengths, exclusions_of
from ._transfer import download

MAX_CAPACITY = 2**31 - 128
# A block's exclusions must fit in the 32 kB of scratch that Metal has.
MAX_EXCLUSIONS = 480
# With no more than this for any atom, smaller scratch lets a GPU run more groups.
FEW_EXCLUSIONS = 40
MODE_CACHE_BYTES = 64 << 20
# Room above what a schedule needs, for the density to fluctuate.
HEADROOM = 1.08
# Kernels take the box's volume in float32, and put padding at 1e15.
NARROWEST, WIDEST = 1e-12, 1e12
TALLY_WORDS = 5  # for each atom, as in kernels/tally.h

_BIN = _simt.Kernel(KERNELS / "bin_atoms.h")
_SCAN = _simt.Kernel(KERNELS / "scan_columns.h")
_PLACE = _simt.Kernel(KERNELS / "place_atoms.h")


@dataclass(frozen=True, eq=False, init=False, repr=False)
class ScheduleBuilder:
    """The plan for schedules of `atoms` atoms, in boxes close to the (3, 3) `box`. Immutable.

    `density`, in atoms per volume, matters only for speed, and only if much of the box is empty.
    """

    atoms: int
    cutoff: float
    skin: float
    exclusions: Exclusions
    slots: int
    capacity: int  # the words that a schedule's entries may take
    _columns: Columns
    _stencil: mx.array
    _offsets: mx.array
    _partners: mx.array
    _cached: int  # words of the mode cache for each block

    def __init__(
        self,
        atoms: int,
        box: ArrayLike,
        cutoff: float,
        skin: float,
        exclusions: Exclusions | None = None,
        density: float | None = None,
    ) -> None:
        atoms, cell = operator.index(atoms), _cell(box)
        cutoff, skin = checked_lengths(cutoff, skin)
        exclusions = exclusions_of(exclusions, atoms) or Exclusions(atoms)
        reach = cutoff + skin
        _check_limits(cell, reach, exclusions)
        density = as_number("density", 0 if density is None else density)
        if not 0 <= density < math.inf:
            raise ValueError(f"density must be positive and finite, not {density}")
        density = density or max(atoms, 1) / abs(np.linalg.det(cell))
        plan = plan_columns(atoms, cell, reach, density)
        na, nb, _ = plan.counts
        # The last 32 let a group read past the end of any run of slots.
        slots = -(-(atoms + (BLOCK - 1) * na * nb) // 32) * 32 + 32
        if slots > 1 << SLOT_BITS:
            raise ValueError(f"{atoms} atoms need more than a schedule's {1 << SLOT_BITS} slots")
        made_for = np.concatenate([plan.stencil.ravel(), cell.ravel(), [plan.reach]])

        candidates = np.ptp(plan.stencil[:, 2:], axis=1) * atoms / (na * nb) + BLOCK
        visits = int(1.25 * (candidates / _simt.lanes() + 1).sum())
        sphere = 4 / 3 * math.pi * (reach + 0.42 * (BLOCK / density) ** (1 / 3)) ** 3
        each = min(density * sphere / 2, 14 * atoms) + 4 * BLOCK
        vars(self).update(
            atoms=atoms,
            cutoff=cutoff,
            skin=skin,
            exclusions=exclusions,
            slots=slots,
            capacity=_coarse(1.15 * each * (atoms / BLOCK + na * nb / 2)),
            _columns=plan,
            _stencil=_simt.to_device(np.pad(made_for, (0, 4 * 32))),
            _offsets=exclusions.on_device[0],
            _partners=exclusions.on_device[1],
            _cached=max(min(visits, MODE_CACHE_BYTES // (4 * slots // BLOCK)), 1),
        )

    def covers(self, box: ArrayLike) -> bool:
        """Whether this plan still suits the (3, 3) `box`. If not, make a new one."""
        return self._columns.covers(_cell(box), self.cutoff + self.skin)

    def with_room_for(self, needed: int) -> "ScheduleBuilder":
        """The same plan, with a capacity of `needed` words and some more. Zero changes nothing."""
        words = as_number("needed", needed)
        if not 0 <= words <= MAX_CAPACITY:
            raise ValueError(f"a schedule of these atoms needs over {MAX_CAPACITY:,} entries")
        grown = copy.copy(self)
        vars(grown)["capacity"] = _coarse(HEADROOM * words) if words else self.capacity
        return grown

    def build(
        self,
        positions: mx.array,
        weights: mx.array,
        box: mx.array,
        corrections: mx.array | None = None,
    ) -> tuple[Schedule, mx.array]:
        """A schedule in the (3, 3) `box`, and its `pack` of the other arguments. Lazy.

        If `schedule.needed` turns out above `capacity`, pair kernels give NaN.
        """
        check_array("box", box, (3, 3))
        na, nb, nc = self._columns.counts
        grid = {"na": na, "nb": nb, "nc": nc, "columns": na * nb, "box": box}
        given = position_arguments(self.atoms, positions, weights, corrections) | grid
        tally_words = na * nb * nc + TALLY_WORDS * self.atoms
        (tally,) = _BIN(self.atoms, **given, overhang=self._columns.overhang, tally=(tally_words,))
        starts, sizes = _SCAN(
            na * nb, **grid, tally=tally, starts=(na * nb, nc + 1), sizes=(2, na * nb)
        )
        ends = mx.cumsum(sizes, axis=1)
        by_slot = (self.slots, 4)
        atoms, places, rows, reference = _PLACE(
            self.slots,
            **given,
            tally=tally,
            starts=starts,
            ends=ends,
            count=self.atoms,
            atoms=(self.slots,),
            places=by_slot,
            rows=by_slot,
            reference=by_slot,
        )

        count = self.slots // BLOCK
        search = grid | {
            "rows": rows,
            "reference": reference,
            "places": places,
            "atoms": atoms,
            "offsets": self._offsets,
            "partners": self._partners,
            "starts": starts,
            "ends": ends,
            "stencil": self._stencil,
            "stencil_rows": len(self._columns.stencil),
            "cached": self._cached,
            "reach": self.cutoff + self.skin,
        }
        count_entries, write_entries = _search_kernels(self.exclusions.most)
        words, masked, modes = count_entries(
            count, **search, sizes=(count,), masked=(count,), modes=(count, self._cached)
        )
        blocks, entries, header = write_entries(
            count,
            **search,
            through=mx.cumsum(words),
            masked=masked,
            modes=modes,
            count=count,
            capacity=self.capacity,
            cutoff=self.cutoff,
            blocks=(count, 4),
            entries=(self.capacity + 64,),
            header=(HEADER_WORDS,),
        )
        outer = BlockList(blocks, entries, reference)
        return Schedule(atoms, places, header, outer, outer)._of(self.atoms), rows


def _cell(box: ArrayLike) -> np.ndarray:
    cell = download(box, "box").astype(np.float64)
    if cell.shape != (3, 3):
        raise ValueError(f"box must be three row vectors, of shape (3, 3), not {cell.tolist()}")
    return cell


def _check_limits(box: np.ndarray, reach: float, exclusions: Exclusions) -> None:
    if not np.isfinite(box).all() or np.linalg.matrix_rank(box) < 3:
        raise ValueError(f"box must be three finite, independent row vectors, not {box.tolist()}")
    if widths(box).min() < NARROWEST or np.abs(box).max() > WIDEST:
        raise ValueError(
            f"a schedule's box must be between {NARROWEST:g} and {WIDEST:g} wide, not "
            f"{box.tolist()}: choose another unit of length"
        )
    if reach > 0.95 * widths(box).min():
        raise ValueError(
            f"a schedule needs cutoff + skin ({reach:g}) to be under 0.95 of "
            f"the box's least width ({widths(box).min():g})"
        )
    if exclusions.most > MAX_EXCLUSIONS:
        raise ValueError(
            f"an atom has {exclusions.most} exclusions; a schedule takes {MAX_EXCLUSIONS}"
        )


def _coarse(words: float) -> int:
    """Rounded up to five significant bits, so that shapes, and compiled graphs, rarely change."""
    step = 1 << max(int(words).bit_length() - 5, 8)
    return min(math.ceil(words / step) * step, MAX_CAPACITY)


def _search_kernels(most_exclusions: int) -> list[_simt.Kernel]:
    return _search_variant(FEW_EXCLUSIONS if most_exclusions <= FEW_EXCLUSIONS else MAX_EXCLUSIONS)


@functools.cache
def _search_variant(exclusions: int) -> list[_simt.Kernel]:
    words = BLOCK * exclusions + 32
    scratch = LEFT_WORDS + 2 * words
    return [
        _simt.Kernel(
            KERNELS / name,
            defines={"EXCLUDED_WORDS": words},
            scratch=scratch,
            members=1,
        )
        for name in ("count_entries.h", "write_entries.h")
    ]

"""Builds schedules on the device, with fixed shapes and without asking the host."""

import copy
import functools
import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from . import _simt
from ._columns import BLOCK, Columns, Region, plan_columns, plan_in_part, widths
from ._exclusions import Exclusions
from ._given import checked_lengths, exclusions_of
from ._running_sums import SUM_SLACK, running_sums
from ._schedule import (
    HEADER_WORDS,
    KERNELS,
    LEFT_WORDS,
    SLOT_BITS,
    BlockList,
    Schedule,
    check_array,
    position_arguments,
    with_atom_count,
)
from ._simt.arguments import as_number
from ._transfer import download

MAX_CAPACITY = 2_000_000_000  # which is as far as running sums go
# A block's exclusions must fit in the 32 kB of scratch that Metal has.
MAX_EXCLUSIONS = 480
# With no more than this for any atom, smaller scratch lets a GPU run more groups.
FEW_EXCLUSIONS = 40
MODE_CACHE_BYTES = 256 << 20
# Few blocks of a protein have more masked entries.
MOST_CACHED_MASKS = 96
# Room above what a schedule needs, for the density to fluctuate.
HEADROOM = 1.08
# Kernels take the box's volume in float32, and put padding at 1e15.
NARROWEST, WIDEST = 1e-12, 1e12
BINNING_WORDS = 5  # for each atom, as in kernels/binning.h

_SCAN = _simt.Kernel(KERNELS / "scan_columns.h")
_PLACE = _simt.Kernel(KERNELS / "place_atoms.h")


class _Space(NamedTuple):
    """The definitions that kernels/region.h explains."""

    REGION: bool
    OPEN: bool


@dataclass(frozen=True, eq=False, init=False, repr=False)
class ScheduleBuilder:
    """Builds schedules on the device, with fixed shapes, in boxes close to one. Immutable.

    Args:
        atoms: The number of atoms.
        box: (3, 3), the periodic box vectors as rows, in any unit of length. None is open space.
        cutoff: In that unit.
        skin: How much further to search. Cutoff + skin must be under 0.95 of the box's least width.
        exclusions: Pairs whose nearest image is left out.
        density: Atoms per volume, where there are atoms. It matters only for speed, and only if
            much of the box is empty.
        region: From `occupied_region`. Open space needs one. In a nearly empty box, it makes the
            time of a search that of its atoms alone.
    """

    atoms: int
    """The number of atoms."""
    cutoff: float
    """The distance within which pairs interact."""
    skin: float
    """How far beyond the cutoff the search reaches."""
    exclusions: Exclusions
    """The pairs that are left out."""
    slots: int
    """The length of a schedule's per-slot arrays: the atoms, and padding."""
    capacity: int
    """The number of int32 that a schedule's masks and entries may take."""
    _columns: Columns
    _space: _Space
    _region: dict[str, mx.array]  # as bin_atoms.h takes it, if there is one
    _unit_box: mx.array | None  # which stands in for the box in open space
    _stencil: mx.array
    _offsets: mx.array
    _partners: mx.array
    _cached: tuple[int, int]  # the masks and visits that each block's mode cache has room for

    def __init__(
        self,
        atoms: int,
        box: ArrayLike | None,
        cutoff: float,
        skin: float,
        exclusions: Exclusions | None = None,
        density: float | None = None,
        region: Region | None = None,
    ) -> None:
        atoms = operator.index(atoms)
        cutoff, skin = checked_lengths(cutoff, skin)
        exclusions = exclusions_of(exclusions, atoms) or Exclusions(atoms)
        reach = cutoff + skin
        cell, center, size = _cell_and_region(box, region, reach)
        _check_limits(cell, reach, exclusions)
        density = as_number("density", 0 if density is None else density)
        if not 0 <= density < math.inf:
            raise ValueError(f"density must be positive and finite, not {density}")
        density = density or (region.density if region else 0)
        density = density or max(atoms, 1) / abs(np.linalg.det(cell))
        in_part = plan_in_part(atoms, cell, reach, density, size) if region else None
        plan = in_part or plan_columns(atoms, cell, reach, density)
        na, nb, _ = plan.counts
        # The last 32 let a group read past the end of any run of slots.
        slots = -(-(atoms + (BLOCK - 1) * na * nb) // 32) * 32 + 32
        if slots > 1 << SLOT_BITS:
            raise ValueError(f"{atoms} atoms need more than a schedule's {1 << SLOT_BITS} slots")
        placed = np.concatenate([center, 1 / size, [0, 0]])
        made_for = np.concatenate([plan.stencil.ravel(), cell.ravel(), [plan.reach], placed])

        candidates = np.ptp(plan.stencil[:, 2:], axis=1) * atoms / (na * nb) + BLOCK
        visits = int(1.25 * (candidates / _simt.lanes() + 1).sum())
        most_pairs = max(MODE_CACHE_BYTES // slots, 2)  # of words: a block has eight slots
        masks = min(BLOCK * (exclusions.most + 1), MOST_CACHED_MASKS, most_pairs // 2)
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
            _space=_Space(in_part is not None, box is None),
            _region={"region": _simt.to_device(placed)} if in_part else {},
            _unit_box=_simt.to_device(cell) if box is None else None,
            _stencil=_simt.to_device(np.pad(made_for, (0, 4 * 32))),
            _offsets=exclusions.on_device[0],
            _partners=exclusions.on_device[1],
            _cached=(masks, min(visits, most_pairs - masks)),
        )

    @property
    def grid(self) -> tuple[int, int, int]:
        """The number of cells that atoms are sorted into, along each box vector."""
        return self._columns.counts

    def covers(self, box: ArrayLike | None) -> bool:
        """Whether this builder still suits a box. If not, make a new one.

        Args:
            box: (3, 3), the box vectors as rows, or None for open space.
        """
        if box is None or self._space.OPEN:
            return box is None and self._space.OPEN
        return self._columns.covers(_cell(box), self.cutoff + self.skin)

    def with_room_for(self, needed: int) -> "ScheduleBuilder":
        """The same builder with another capacity.

        Args:
            needed: The value of some `Schedule.needed`. Zero changes nothing.

        Returns:
            A builder with that capacity and some to spare, which may be less than this one's.
        """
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
        box: mx.array | None,
        corrections: mx.array | None = None,
    ) -> tuple[Schedule, mx.array]:
        """Sort the atoms and search for their pairs. Lazy.

        If `schedule.needed` turns out above `capacity`, pair kernels give NaN.

        Args:
            positions: (atoms, 3) or (atoms, 4) float32, in the unit of the cutoff, inside the box
                or not. A fourth column is ignored.
            weights: (atoms,) float32, which a pair function reads as `w`: charges, say.
            box: (3, 3) float32, the box vectors as rows, or None in open space.
            corrections: Shaped like `positions`: what float32 lost of them. They are added once an
                atom is in the box.

        Returns:
            The schedule, and the (slots, 4) rows that its `pack` would give.
        """
        if (box is None) != self._space.OPEN:
            raise ValueError("give a box if, and only if, the builder was made for one")
        box = self._unit_box if box is None else box
        assert box is not None
        check_array("box", box, (3, 3))
        bin_atoms, count_entries, write_entries = _search_kernels(self.exclusions.most, self._space)
        na, nb, nc = self._columns.counts
        grid = {"na": na, "nb": nb, "nc": nc, "columns": na * nb, "box": box}
        given = position_arguments(self.atoms, positions, weights, corrections) | grid
        binning_words = na * nb * nc + BINNING_WORDS * self.atoms
        (binning,) = bin_atoms(
            self.atoms,
            **given,
            **self._region,
            overhang=self._columns.overhang,
            binning=(binning_words,),
        )
        starts, sizes = _SCAN(
            na * nb,
            **grid,
            binning=binning,
            starts=(na * nb, nc + 1),
            sizes=(2 * na * nb + SUM_SLACK,),
        )
        firsts, _ = running_sums(sizes, 2 * na * nb)
        by_slot = (self.slots, 4)
        atoms, places, rows, reference = _PLACE(
            self.slots,
            **given,
            binning=binning,
            starts=starts,
            firsts=firsts,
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
            "firsts": firsts,
            "stencil": self._stencil,
            "stencil_rows": len(self._columns.stencil),
            "cached_masks": self._cached[0],
            "cached_visits": self._cached[1],
            "reach": self.cutoff + self.skin,
        }
        words, counts, modes = count_entries(
            count,
            **search,
            sizes=(count + SUM_SLACK,),
            counts=(count, 2),
            modes=(count, 2 * sum(self._cached)),
        )
        blocks, entries, header = write_entries(
            count,
            **search,
            before=running_sums(words, count)[0],
            counts=counts,
            modes=modes,
            count=count,
            capacity=self.capacity,
            cutoff=self.cutoff,
            blocks=(count, 4),
            entries=(self.capacity + 64,),
            header=(HEADER_WORDS,),
        )
        outer = BlockList(blocks, entries, reference)
        return with_atom_count(Schedule(atoms, places, header, outer, outer), self.atoms), rows


def with_mode_cache(builder: ScheduleBuilder, masks: int, visits: int) -> ScheduleBuilder:
    """The same plan, whose second pass searches again for any block that has more of either."""
    changed = copy.copy(builder)
    vars(changed)["_cached"] = masks, visits
    return changed


def _cell(box: ArrayLike) -> np.ndarray:
    cell = download(box, "box").astype(np.float64)
    if cell.shape != (3, 3):
        raise ValueError(f"box must be three row vectors, of shape (3, 3), not {cell.tolist()}")
    return cell


def _cell_and_region(
    box: ArrayLike | None, region: Region | None, reach: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The box, and the region's centre and size in its fractions."""
    center, size = np.array(region[:2] if region else [[0.5] * 3, [1] * 3], np.float64)
    if not (np.isfinite([center, size]).all() and (size > 0).all()):
        raise ValueError(f"a region needs a finite centre and a positive size, not {region}")
    if box is not None:
        return _cell(box), center, np.minimum(size, 1)
    if region is None:
        raise ValueError("a schedule in open space needs a region, as from occupied_region")
    size = np.maximum(size, 2 * reach)
    # With a power of two, a fraction has all the digits of its position.
    edge = 2 ** np.ceil(np.log2((np.abs(center) + size).max()))
    return edge * np.eye(3), center / edge, size / edge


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


def _search_kernels(most_exclusions: int, space: _Space) -> list[_simt.Kernel]:
    few = most_exclusions <= FEW_EXCLUSIONS
    return _search_variant(FEW_EXCLUSIONS if few else MAX_EXCLUSIONS, space)


@functools.cache
def _search_variant(exclusions: int, space: _Space) -> list[_simt.Kernel]:
    words = BLOCK * exclusions + 32
    scratch = LEFT_WORDS + 2 * words
    fragments = {"region input": "IN(float) region, " * space.REGION}
    return [
        _simt.Kernel(KERNELS / "bin_atoms.h", defines=space._asdict(), fragments=fragments),
        *(
            _simt.Kernel(
                KERNELS / name,
                defines={"EXCLUDED_WORDS": words, **space._asdict()},
                scratch=scratch,
                members=1,
            )
            for name in ("count_entries.h", "write_entries.h")
        ),
    ]

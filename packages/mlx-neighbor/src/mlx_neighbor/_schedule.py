"""The 32-atom schedule, and what can be done with one. docs/schedule.md gives the layout."""

from pathlib import Path
from typing import NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from . import _simt
from ._columns import BLOCK

KERNELS = Path(__file__).parent / "kernels"
SCHEDULE_VERSION = 1
SCHEDULE_FRAGMENT = (KERNELS / "schedule.h").read_text()
HEADER_WORDS = 32
LEFT_WORDS = 4 * BLOCK + 12
SLOT_BITS = 24

_PACK = _simt.Kernel(KERNELS / "pack_rows.h")
_PRUNE = _simt.Kernel(KERNELS / "prune_entries.h", scratch=LEFT_WORDS, members=1)
_CHANGE_BOX = _simt.Kernel(KERNELS / "change_box.h")


class BlockList(NamedTuple):
    """For each block of eight left atoms, the right atoms within one reach of any of them."""

    blocks: mx.array  # (blocks, 4) int32: start, masked entries, entries, running total of words
    entries: mx.array  # (capacity + 64,) int32
    reference: mx.array  # (slots, 4): fractional positions when it was made; w < 0 in padding


class Schedule(NamedTuple):
    """Atoms in spatial order, and each pair within the cutoff once. Every method is lazy.

    Forces use `inner`, which is `outer` itself until the schedule is pruned.
    """

    atoms: mx.array  # (slots,) int32: the atom in each slot, or -1
    places: mx.array  # (slots, 4): each atom's slot and image, then the slots of the padding
    header: mx.array  # (32,): the box, the cutoff, and what each list is valid for
    outer: BlockList
    inner: BlockList

    @property
    def box(self) -> mx.array:
        return self.header[:9].reshape(3, 3)

    @property
    def needed(self) -> mx.array:
        """The capacity that this schedule takes, or would have taken had it not overflowed."""
        return self.outer.blocks[-1, 3]

    def pack(
        self, positions: mx.array, weights: mx.array, corrections: mx.array | None = None
    ) -> mx.array:
        """The (slots, 4) rows of position and weight that pair kernels read."""
        (rows,) = _PACK(
            len(self.atoms),
            **position_arguments(positions, corrections),
            weights=weights,
            header=self.header,
            places=self.places,
            rows=self.places.shape,
            count=len(positions),
        )
        return rows

    def to_slots(self, values: mx.array) -> mx.array:
        """Per-atom `values` in slot order. Padding repeats the last atom's."""
        return values[self.atoms]

    def to_atoms(self, values: mx.array, atoms: int) -> mx.array:
        """Per-slot `values` in the order of the `atoms` atoms."""
        return values[self.places[:atoms, 0].astype(mx.int32)]

    def pruned(self, rows: mx.array, skin: float) -> "Schedule":
        """With a new inner list: the outer entries that are now within the cutoff plus `skin`."""
        blocks, entries, reference, header = _PRUNE(
            len(self.outer.blocks),
            rows=rows,
            old_header=self.header,
            outer_blocks=self.outer.blocks,
            outer_entries=self.outer.entries,
            atoms=self.atoms,
            blocks=self.outer.blocks.shape,
            entries=self.outer.entries.shape,
            reference=rows.shape,
            header=(HEADER_WORDS,),
            skin=skin,
        )
        return self._replace(header=header, inner=BlockList(blocks, entries, reference))

    def in_box(self, box: mx.array) -> "Schedule":
        """The same lists in another (3, 3) box, with the room that is left of their skins."""
        (header,) = _CHANGE_BOX(
            HEADER_WORDS, old_header=self.header, box=box, header=(HEADER_WORDS,)
        )
        return self._replace(header=header)

    def listed_pairs(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """On the host: i, j and shifts of every unmasked lane of the inner list, near or not."""
        atoms, places, blocks, entries = map(
            _simt.to_host, (self.atoms, self.places, self.inner.blocks, self.inner.entries)
        )
        start, masked, count = blocks[:, :3].astype(np.int64).T
        if count.min() < 0:
            raise ValueError("this schedule overflowed its capacity")
        block = np.repeat(np.arange(len(blocks)), count)
        rank = np.arange(len(block)) - np.repeat(np.cumsum(count) - count, count)
        entry = entries[start[block] + masked[block] + rank]
        mask = np.where(rank < masked[block], entries[start[block] + rank], 0)
        left = atoms.reshape(-1, BLOCK)[block]
        which, bit = np.nonzero((left >= 0) & (mask[:, None] >> np.arange(BLOCK) & 1 == 0))
        i, j = left[which, bit], atoms[entry[which] & (1 << SLOT_BITS) - 1]
        images = (entry[which, None] >> SLOT_BITS + np.array([0, 2, 4]) & 3) - 1
        shifts = images + (places[j, 1:] - places[i, 1:]).astype(np.int64)
        return i.astype(np.int64), j.astype(np.int64), shifts


def position_arguments(positions: mx.array, corrections: mx.array | None) -> dict[str, object]:
    if positions.ndim != 2 or positions.shape[1] not in (3, 4):
        raise ValueError(
            f"positions must have shape (atoms, 3) or (atoms, 4), not {positions.shape}"
        )
    if corrections is not None and corrections.shape != positions.shape:
        raise ValueError(f"corrections have shape {corrections.shape}, not {positions.shape}")
    return {
        "positions": positions,
        "corrections": positions if corrections is None else corrections,
        "width": positions.shape[1],
        "corrected": corrections is not None,
    }

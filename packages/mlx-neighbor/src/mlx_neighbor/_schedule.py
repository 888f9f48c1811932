"""The 32-atom schedule, and what can be done with one. docs/schedule.md gives the layout."""

from pathlib import Path
from typing import NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from . import _simt
from ._columns import BLOCK
from ._simt.arguments import as_number

KERNELS = Path(__file__).parent / "kernels"
SCHEDULE_VERSION = 2
"""The version of a schedule's layout, and of `SCHEDULE_FRAGMENT`."""
SCHEDULE_FRAGMENT = (KERNELS / "schedule.h").read_text()
"""Kernel source with the constants and accessors of that layout, for a kernel of your own."""
HEADER_WORDS = 32
LEFT_WORDS = 4 * BLOCK + 12
SLOT_BITS = 24
START, MASKED, COUNT, WORDS_THROUGH = range(4)  # the columns of `BlockList.blocks`

_PACK = _simt.Kernel(KERNELS / "pack_rows.h")
_PACK_VALUES = _simt.Kernel(KERNELS / "pack_values.h")
_PRUNE = _simt.Kernel(KERNELS / "prune_entries.h", scratch=LEFT_WORDS, members=1)
_CHANGE_BOX = _simt.Kernel(KERNELS / "change_box.h")


class BlockList(NamedTuple):
    """For each block of eight atoms, the atoms within cutoff + skin of any of them.

    Attributes:
        blocks: (slots / 8, 4) int32. For each block: where it starts in `entries`, its number of
            masks, its number of entries (negative on overflow), and the capacity that the outer
            list takes up to its end.
        entries: (capacity + 64,) int32, each block's masks and then its entries.
        reference: (slots, 4), the fractional positions when the list was made. The last column is
            negative in padding.
    """

    blocks: mx.array
    entries: mx.array
    reference: mx.array


class _ScheduleFields(NamedTuple):
    atoms: mx.array
    places: mx.array
    header: mx.array
    outer: BlockList
    inner: BlockList


class Schedule(_ScheduleFields):
    """Atoms in spatial order, and each pair within the cutoff once, for pair kernels.

    A *slot* is a place in that order, which holds an atom or padding. Every method but
    `listed_pairs` is lazy.

    An array for another number of atoms raises. A schedule that was put together from its arrays,
    as `mx.compile` and `mx.vmap` do, has that number only on the device, and gives NaN instead.

    Attributes:
        atoms: (slots,) int32, the atom in each slot, or -1.
        places: (slots, 4), each atom's slot and periodic image, then the slots of the padding.
        header: (32,), the box, the cutoff, and what each list is valid for.
        outer: The list that the search made.
        inner: The list that forces use, which is `outer` itself until the schedule is pruned.
    """

    _count: int | None = None

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"cannot set {name}: a schedule does not change")

    @property
    def box(self) -> mx.array:
        """(3, 3): the current box vectors, as rows."""
        return self.header[:9].reshape(3, 3)

    @property
    def needed(self) -> mx.array:
        """An int32 scalar: the capacity that this schedule takes, or would take if it fitted."""
        return self.outer.blocks[-1, WORDS_THROUGH]

    @property
    def needed_words(self) -> mx.array:
        """A flat int32 array of at least 8 elements, whose last is `needed`.

        It is a view, which a kernel of your own can take with no copy and no other launch.
        """
        blocks = self.outer.blocks  # with a first axis, if schedules are stacked
        return blocks.reshape(*blocks.shape[:-2], -1)

    def pack(
        self, positions: mx.array, weights: mx.array, corrections: mx.array | None = None
    ) -> mx.array:
        """Positions and weights in the form that pair kernels read.

        Args:
            positions: (atoms, 3) or (atoms, 4) float32, in the unit of the cutoff, inside the box
                or not. A fourth column is ignored.
            weights: (atoms,) float32, which a pair function reads as `w`: charges, say.
            corrections: Shaped like `positions`: what float32 lost of them. They are added once an
                atom is in the box.

        Returns:
            (slots, 4): each slot's position, in the image that the lists refer to, and its weight.
        """
        arguments = position_arguments(self._count, positions, weights, corrections)
        self._check_count("positions", len(positions))
        (rows,) = _PACK(
            len(self.atoms),
            **arguments,
            atoms=self.atoms,
            header=self.header,
            places=self.places,
            rows=self.places.shape,
            count=len(positions),
            slots=len(self.atoms),
        )
        return rows

    def pack_values(self, values: mx.array) -> mx.array:
        """As `to_slots`, in a kernel. That is quicker, and has no derivative.

        Args:
            values: (atoms, columns) float32.

        Returns:
            (slots, columns). Padding repeats the last atom's.
        """
        check_array("values", values, (len(values), *values.shape[-1:]))
        self._check_count("values", len(values))
        slots, (count, columns) = len(self.atoms), values.shape
        (by_slot,) = _PACK_VALUES(
            slots,
            values=values,
            atoms=self.atoms,
            places=self.places,
            by_slot=(slots, columns),
            columns=columns,
            count=count,
            slots=slots,
        )
        return by_slot

    def to_slots(self, values: mx.array) -> mx.array:
        """Put per-atom values in slot order.

        Args:
            values: (atoms, ...).

        Returns:
            (slots, ...). Padding repeats the last atom's.
        """
        self._check_count("values", len(values))
        if self._count is not None:
            return values[self.atoms]
        wrong = mx.array(mx.nan if mx.issubdtype(values.dtype, mx.floating) else 0, values.dtype)
        taken = values[mx.minimum(self.atoms, len(values) - 1)]
        return mx.where(self.atoms.max() == len(values) - 1, taken, wrong)

    def to_atoms(self, values: mx.array, atoms: int) -> mx.array:
        """Put per-slot values, such as forces, in atom order.

        Args:
            values: (slots, ...).
            atoms: The number of atoms.

        Returns:
            (atoms, ...).
        """
        self._check_count("atoms", atoms)
        if len(values) != len(self.atoms):
            raise ValueError(
                f"values has {len(values)} rows, but there are {len(self.atoms)} slots"
            )
        return values[mx.stop_gradient(self.places)[:atoms, 0].astype(mx.int32)]

    def pruned(self, rows: mx.array, skin: float) -> "Schedule":
        """Make a new inner list from the outer one, which is far quicker than a search.

        Args:
            rows: (slots, 4), the current positions from `pack`.
            skin: The inner list's, in the unit of the cutoff.

        Returns:
            A schedule whose inner list has the outer entries that are now within cutoff + `skin`.
        """
        check_array("rows", rows, self.places.shape)
        skin = as_number("skin", skin)
        if not 0 <= skin < np.inf:
            raise ValueError(f"skin must be finite and not negative, not {skin}")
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
        inner = BlockList(blocks, entries, reference)
        return with_atom_count(self._replace(header=header, inner=inner), self._count)

    def in_box(self, box: mx.array) -> "Schedule":
        """Carry the lists into another box, as after a barostat's move.

        Args:
            box: (3, 3) float32, the new box vectors as rows.

        Returns:
            A schedule with the same lists, and what is left of their skins in that box.
        """
        check_array("box", box, (3, 3))
        (header,) = _CHANGE_BOX(
            HEADER_WORDS, old_header=self.header, box=box, header=(HEADER_WORDS,)
        )
        return with_atom_count(self._replace(header=header), self._count)

    def listed_pairs(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """Expand the inner list on the host, with its pairs beyond the cutoff too.

        Returns:
            NumPy arrays `i` and `j`, (pairs,), and `shifts`, (pairs, 3), which mean what they do in
            `Pairs` but are in no order.

        Raises:
            ValueError: If the schedule overflowed.
        """
        atoms, places, blocks, entries = map(
            _simt.to_host, (self.atoms, self.places, self.inner.blocks, self.inner.entries)
        )
        start, masked, count = blocks[:, [START, MASKED, COUNT]].astype(np.int64).T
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

    def _check_count(self, name: str, atoms: int) -> None:
        if self._count not in (None, atoms) or not 0 <= atoms <= len(self.atoms):
            known = f"at most {len(self.atoms)}" if self._count is None else self._count
            raise ValueError(f"{name} is for {atoms} atoms, but this schedule has {known}")


def with_atom_count(schedule: Schedule, atoms: int | None) -> Schedule:
    """A schedule that was just made, now knowing its number of atoms."""
    vars(schedule)["_count"] = atoms
    return schedule


def check_array(name: str, array: mx.array, *shapes: tuple[int, ...]) -> None:
    """A kernel would read past the end of an array of another shape."""
    if not isinstance(array, mx.array):
        raise TypeError(f"{name} must be an MLX array, not {type(array).__name__}")
    if array.shape not in shapes:
        allowed = " or ".join(map(str, shapes))
        raise ValueError(f"{name} must have shape {allowed}, not {array.shape}")


def position_arguments(
    atoms: int | None, positions: mx.array, weights: mx.array, corrections: mx.array | None
) -> dict[str, object]:
    atoms = len(positions) if atoms is None else atoms
    check_array("positions", positions, (atoms, 3), (atoms, 4))
    check_array("weights", weights, (atoms,))
    if corrections is not None:
        check_array("corrections", corrections, positions.shape)
    return {
        "positions": positions,
        "weights": weights,
        "corrections": positions if corrections is None else corrections,
        "width": positions.shape[1],
        "corrected": corrections is not None,
    }

"""The launch of kernels/pair_forces.h, and what it adds up."""

import math
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from . import _simt
from ._columns import BLOCK
from ._schedule import KERNELS, LEFT_WORDS, Schedule, check_array

# Right atoms that a group stacks before it computes. More would let a GPU run fewer groups.
STACK = 128
# So many groups fit in a multiprocessor at 80 registers a lane, which the kernel then keeps to.
RESIDENT = 24
# Blocks add their virials into this many partial sums, so that float32 keeps its digits.
VIRIAL_PARTS = 64
# A large GPU is full with this many groups.
GPU_GROUPS = 4096
MOST_HALVINGS = 5

LIST_INVALID = float(np.float32(1e15))
"""The exact value of `PairSums.skin_used` for a list that overflowed, or has no skin left in this
box."""

POSITION_LOST = 3e7
"""From this value up to `LIST_INVALID`, `PairSums.skin_used` means that a position is NaN or
absurd. Even with no skin, an atom would have to move by three times the size of the box."""


class PairSums(NamedTuple):
    """What a pair kernel adds up, in the units of its function.

    If a list has expired or overflowed, forces, energies and virial hold NaN.

    Attributes:
        forces: (slots, 4), the force on each slot, and a zero.
        skin_used: (blocks, 4). Columns 0 and 1 are the furthest that an atom of each block has
            moved since the outer and the inner list were made, over half that list's skin. A list
            is valid while all are at most 1. See also `LIST_INVALID` and `POSITION_LOST`.
        energies: (blocks, 4) if asked for: each block's share of the function's three energies,
            and of the sum over pairs of r . f.
        virial: (3, 3) if asked for: the sum over pairs of `d[a] * f[b]`, where `d` points from one
            atom to the other and `f` is the force on the other. It is minus the derivative of the
            energy by strain, so positive for repulsion.
    """

    forces: mx.array
    skin_used: mx.array
    energies: mx.array | None
    virial: mx.array | None = None


def halvings_of(blocks: int) -> int:
    """How often a block's entries are halved among groups, so that a GPU is full."""
    if _simt.backend() == "host" or _simt.is_vmappable():  # replicas fill it with their blocks
        return 0
    return min(max(round(math.log2(GPU_GROUPS / blocks)), 0), MOST_HALVINGS)


def list_launch(schedule: Schedule) -> tuple[int, dict[str, object]]:
    """The groups of a kernel that walks the schedule, and its arguments for that."""
    blocks = len(schedule.atoms) // BLOCK
    halvings = halvings_of(blocks)
    return blocks << halvings, {
        "halvings": halvings,
        "header": schedule.header,
        "blocks": schedule.inner.blocks,
        "entries": schedule.inner.entries,
        "outer_reference": schedule.outer.reference,
        "inner_reference": schedule.inner.reference,
        "slots": len(schedule.atoms),
    }


def summed_virial(parts: mx.array) -> mx.array:
    return parts.reshape(VIRIAL_PARTS, 3, 4).sum(axis=0)[:, :3]


class PairVariants:
    """The kernels of one pair function, with and without energies and the virial."""

    def __init__(self, source: str, compact: bool = True) -> None:
        self.source, self._compact = source, compact
        self._kernels: dict[tuple[bool, bool], _simt.Kernel] = {}

    def __call__(
        self,
        schedule: Schedule,
        rows: mx.array,
        parameters: mx.array,
        table: mx.array | None = None,
        energy: bool = False,
        virial: bool = False,
    ) -> PairSums:
        slots = len(schedule.atoms)
        check_array("rows", rows, (slots, 4))
        check_array("parameters", parameters, (slots, 2))
        blocks = slots // BLOCK
        first_energy = slots + blocks
        first_virial = first_energy + (blocks if energy else 0)
        groups, of_list = list_launch(schedule)
        (out,) = self.kernel(bool(energy), bool(virial))(
            groups,
            rows=rows,
            parameters=parameters,
            table=parameters if table is None else table,
            **of_list,
            out=(first_virial + (3 * VIRIAL_PARTS if virial else 0), 4),
        )
        cuts = [slots]
        if energy:
            cuts.append(first_energy)
        if virial:
            cuts.append(first_virial)
        forces, skin_used, *others = mx.split(out, cuts)
        tensor = summed_virial(others.pop()) if virial else None
        return PairSums(forces, skin_used, others.pop() if energy else None, tensor)

    def kernel(self, energy: bool, virial: bool) -> _simt.Kernel:
        if (energy, virial) not in self._kernels:
            stack = STACK if self._compact else 32
            self._kernels[energy, virial] = _simt.Kernel(
                KERNELS / "pair_forces.h",
                defines={
                    "COMPACT": self._compact,
                    "ENERGY": energy,
                    "VIRIAL_PARTS": VIRIAL_PARTS if virial else 0,
                    "STACK": stack,
                },
                fragments={"pair": self.source},
                scratch=LEFT_WORDS + 8 * BLOCK + 5 * stack,
                members=1,
                resident=0 if virial else RESIDENT,
                even=True,
            )
        return self._kernels[energy, virial]

"""A pair function of the user's own, run over a schedule."""

from typing import NamedTuple

import mlx.core as mx

from . import _simt
from ._columns import BLOCK
from ._schedule import KERNELS, LEFT_WORDS, Schedule, check_array

# Right atoms that a group stacks before it computes. More would let a GPU run fewer groups.
STACK = 128


class PairSums(NamedTuple):
    """What a pair kernel adds up. If a list has expired or overflowed, these hold NaN."""

    forces: mx.array  # (slots, 4), with w zero
    wear: mx.array  # (blocks, 4): x, y are the outer and inner list's; valid while all are <= 1
    energies: mx.array | None  # (blocks, 4): three energies, and the sum of r . f


class PairKernel:
    """Compiles `source`, which defines in the kernel dialect

        FN vfloat pair(vfloat r2, Left i, Right j, const DEVICE float* table, LOCAL vfloat* energy)

    It returns -(dE/dr) / r, and may set energy[0] to energy[2]. `i` and `j` have the members `w`,
    the atom's weight, and `a` and `b`, its parameters. It must be symmetric in them, and is also
    called beyond the cutoff and at zero distance, where its results are dropped.
    """

    __slots__ = ("__weakref__", "_compact", "_kernels", "_source")

    def __init__(self, source: str, compact: bool = True) -> None:
        self._source, self._compact = source, compact
        self._kernels: dict[bool, _simt.Kernel] = {}

    def __call__(
        self,
        schedule: Schedule,
        rows: mx.array,
        parameters: mx.array,
        table: mx.array | None = None,
        energy: bool = False,
    ) -> PairSums:
        """`rows` come from `schedule.pack`, and `parameters` are (slots, 2). Lazy."""
        slots = len(schedule.atoms)
        check_array("rows", rows, (slots, 4))
        check_array("parameters", parameters, (slots, 2))
        blocks = slots // BLOCK
        (out,) = self._kernel(energy)(
            blocks,
            rows=rows,
            parameters=parameters,
            table=parameters if table is None else table,
            header=schedule.header,
            blocks=schedule.inner.blocks,
            entries=schedule.inner.entries,
            outer_reference=schedule.outer.reference,
            inner_reference=schedule.inner.reference,
            out=(slots + blocks * (1 + energy), 4),
            slots=slots,
        )
        forces, wear, *energies = mx.split(out, [slots, slots + blocks][: 1 + energy])
        return PairSums(forces, wear, energies[0] if energy else None)

    def _kernel(self, energy: bool) -> _simt.Kernel:
        stack = STACK if self._compact else 32
        if energy not in self._kernels:
            self._kernels[energy] = _simt.Kernel(
                KERNELS / "pair_forces.h",
                defines={"COMPACT": self._compact, "ENERGY": energy, "STACK": stack},
                fragments={"pair": self._source},
                scratch=LEFT_WORDS + 8 * BLOCK + 5 * stack,
                members=1,
            )
        return self._kernels[energy]

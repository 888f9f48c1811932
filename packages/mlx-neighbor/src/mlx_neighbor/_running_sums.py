"""Where each of several runs starts, given their sizes: the launch of kernels/running_sums.h."""

import mlx.core as mx

from . import _simt
from ._limits import Note
from ._schedule import KERNELS

# The kernel reads this far past the sizes.
SUM_SLACK = 8 * 32

RUNNING_SUMS = _simt.Kernel(
    KERNELS / "running_sums.h",
    defines={"BAD_BOX": Note.BAD_BOX.value, "REPORT_WORDS": _simt.STAGING_WORDS},
    scratch=32,
    members=16,
)


def running_sums(
    sizes: mx.array, count: int, notes: mx.array | None = None, note_at: int = -1
) -> list[mx.array]:
    """The `count` starts, followed by the total, and a report for the host."""
    return RUNNING_SUMS(
        1,
        sizes=sizes,
        notes=sizes if notes is None else notes,
        starts=(max(count + 1, 8),),
        report=(_simt.STAGING_WORDS,),
        count=count,
        note_at=note_at,
    )

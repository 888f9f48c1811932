"""One small read that tells the host whether a batch of steps may be kept."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _simt
from ..arrays import Floats
from .frame import Frame

EVALUATIONS = 16  # in one launch; Metal takes 31 buffers
EXTRAS = 2 * EVALUATIONS
_WEARS = [f"wear{e}" for e in range(EVALUATIONS)]
_KERNEL = _simt.Kernel(
    Path(__file__).parents[1] / "kernels" / "status.h",
    defines={"WEARS": ", ".join(_WEARS)},
    fragments={"inputs": "".join(f"IN(float) {name}, " for name in _WEARS)},
)


class Report(NamedTuple):
    wears: Floats  # (evaluations, 2), outer and inner: a list was valid if its wear is at most 1
    sound: bool  # no velocity is NaN or absurd, and no constraint has failed
    needed: int  # the capacity that the last schedule takes
    box: Floats


class Status:
    """Lazy: evaluate `arrays` along with the steps, and `read` them later."""

    def __init__(
        self,
        frame: Frame,
        blocks: mx.array | None,
        wears: Sequence[mx.array],
        faults: Sequence[mx.array],
        speed_limit: float,
    ) -> None:
        self._evaluations = len(wears)
        groups = [wears[k : k + EVALUATIONS] for k in range(0, max(len(wears), 1), EVALUATIONS)]
        words = [_words(frame, blocks, group, speed_limit) for group in groups]
        if faults:
            worst = mx.concatenate([fault.reshape(-1) for fault in faults]).max()
            words[0] = words[0].at[EXTRAS].maximum(worst)
        self._words = words
        self.arrays = [_simt.staged(w[:64]) for w in words]

    def read(self) -> Report:
        words = np.array([np.array(array) for array in self.arrays])
        wears = words[:, :EXTRAS].view(np.float32).reshape(-1, 2)[: self._evaluations]
        fault, needed = words[0, EXTRAS : EXTRAS + 2].tolist()
        box = words[0, EXTRAS + 2 : EXTRAS + 20].astype("<u2").view("<f4").reshape(3, 3)
        return Report(wears.astype(np.float64), fault == 0, needed, box.astype(np.float64))


def _words(
    frame: Frame, blocks: mx.array | None, wears: Sequence[mx.array], speed_limit: float
) -> mx.array:
    if blocks is None:
        return _plain_words(frame, speed_limit)
    atoms = len(frame.velocities)
    stride = 32 * min(-(-atoms // 256), 512) if _simt.backend() != "host" else _simt.lanes()
    return _KERNEL(
        stride,
        **dict(zip(_WEARS, [*wears, *[frame.rows] * EVALUATIONS], strict=False)),
        velocities=frame.velocities,
        blocks=blocks,
        box=frame.box,
        words=(128,),  # not the size of a staging buffer
        evaluations=len(wears),
        block_count=len(blocks),
        atoms=atoms,
        stride=stride,
        speed_limit=speed_limit,
    )[0]


def _plain_words(frame: Frame, speed_limit: float) -> mx.array:
    v = frame.velocities
    sound = ((v[:, :3] ** 2).sum(axis=1) <= speed_limit**2).all() & (v[:, 3] == 0).all()
    box = frame.box.reshape(-1).view(mx.uint16).astype(mx.int32)
    head = mx.pad(1 - sound.astype(mx.int32)[None], (EXTRAS, 1))
    return mx.pad(mx.concatenate([head, box]), (0, 12))

"""One small read that tells the host whether a batch of steps may be kept."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _simt
from ..model.arrays import Floats
from .forces import Lists
from .frame import Frame
from .transform import Transform

EVALUATIONS = 22  # in one launch: with the rest, their wears fill a staging buffer
EXTRAS = 2 * EVALUATIONS
_WEARS = [f"wear{e}" for e in range(EVALUATIONS)]
_KERNEL = _simt.Kernel(
    Path(__file__).parents[1] / "kernels" / "status.h",
    defines={"WEARS": ", ".join(_WEARS)},
    fragments={"inputs": "".join(f"IN(float) {name}, " for name in _WEARS)},
)


Summarize = Callable[[mx.array, mx.array, list[mx.array], list[mx.array]], mx.array]


class Report(NamedTuple):
    wears: Floats  # (evaluations, 2), outer and inner: a list was valid if its wear is at most 1
    sound: bool  # no velocity is NaN or absurd, and no constraint has failed
    needed: int  # the capacity that the last schedule takes
    box: Floats


class Status:
    """Lazy: evaluate `arrays` along with the steps, and `read` them later."""

    def __init__(
        self, frame: Frame, lists: Lists | None, wears: list[mx.array], summarize: Summarize
    ) -> None:
        self._evaluations = len(wears)
        blocks = [lists.pairs.schedule.outer.blocks] if lists and lists.pairs else []
        groups = [wears[k : k + EVALUATIONS] for k in range(0, max(len(wears), 1), EVALUATIONS)]
        self._words = [summarize(frame.velocities, frame.box, blocks, group) for group in groups]
        self.arrays = [_simt.staged(words) for words in self._words]

    def read(self) -> Report:
        words = np.array(_simt.read_staged(*self.arrays))
        wears = words[:, :EXTRAS].view(np.float32).reshape(-1, 2)[: self._evaluations]
        fault, needed = words[0, EXTRAS : EXTRAS + 2].tolist()
        box = words[0, EXTRAS + 2 : EXTRAS + 20].astype("<u2").view("<f4").reshape(3, 3)
        return Report(wears.astype(np.float64), fault == 0, needed, box.astype(np.float64))


def summarizer(transform: Transform, speed_limit: float) -> Summarize:
    """For stacked replicas it gives the worst of them all, and the smallest box."""
    summarize = transform.compiled(_words, speed_limit)
    if transform.replicas is None:
        return summarize

    def of_all(velocities: mx.array, box: mx.array, *others: list[mx.array]) -> mx.array:
        words, sizes = summarize(velocities, box, *others), mx.abs(box).sum(axis=(1, 2))[:, None]
        smallest = sizes == sizes.min()
        first = smallest & (mx.cumsum(smallest, axis=0) == 1)
        return mx.max(words * (first | (mx.arange(64) < EXTRAS + 2)), axis=0)

    return of_all


def _words(
    speed_limit: float,
    velocities: mx.array,
    box: mx.array,
    blocks: list[mx.array],
    wears: list[mx.array],
) -> mx.array:
    if not blocks:  # the plain route
        speeds, flags = (velocities[:, :3] ** 2).sum(axis=1), velocities[:, 3]
        sound = ((speeds <= speed_limit**2) & (flags == 0)).all(keepdims=True)
        head = mx.pad(1 - sound.astype(mx.int32), (EXTRAS, 1))
        halves = box.reshape(-1).view(mx.uint16).astype(mx.int32)
        return mx.concatenate([head, halves])
    atoms = len(velocities)
    stride = 32 * min(-(-atoms // 128), 1024) if _simt.backend() != "host" else _simt.lanes()
    (words,) = _KERNEL(
        stride,
        **dict(zip(_WEARS, [*wears, *[velocities] * EVALUATIONS], strict=False)),
        velocities=velocities,
        blocks=blocks[0],
        box=box,
        words=(128,),  # not the size of a staging buffer
        evaluations=len(wears),
        block_count=len(blocks[0]),
        atoms=atoms,
        stride=stride,
        speed_limit=speed_limit,
    )
    return words[:64]

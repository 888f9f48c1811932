"""One small read that tells the host whether a batch of steps may be kept."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _simt
from ..dynamics.snapshot import Snapshot
from ..model.arrays import Floats
from .transform import Transform

EVALUATIONS = 22  # in one launch: with the rest, their words fill a staging buffer
WORDS = 64
# The first words are the bits of the most skin used, of the outer and the inner list, in each
# evaluation. Then come these.
_PLACES = {
    "FAULT": 2 * EVALUATIONS,  # not zero if a velocity is NaN or too high, or a constraint failed
    "NEEDED": 2 * EVALUATIONS + 1,  # the words that the schedule needs
    "EDGES": 2 * EVALUATIONS + 2,  # the bits of the three squared edges
    "BOX": 2 * EVALUATIONS + 5,  # the bits of the nine magnitudes
    "BOX_SIGNS": 2 * EVALUATIONS + 14,  # a bit for each that is negative
}
FAULT, NEEDED, EDGES, BOX, BOX_SIGNS = _PLACES.values()
_BITS = 1 << np.arange(9).reshape(3, 3)

_ARRAYS, _COUNTS = ([f"{name}{e}" for e in range(EVALUATIONS)] for name in ("used", "blocks"))
_KERNEL = _simt.Kernel(
    Path(__file__).parent / "status.h",
    defines={
        "EVALUATIONS": EVALUATIONS,
        "SKIN_USED": ", ".join(_ARRAYS),
        "BLOCK_COUNTS": ", ".join(_COUNTS),
        **_PLACES,
    },
    fragments={
        "inputs": "".join(
            f"IN(float) {a}, int {n}, " for a, n in zip(_ARRAYS, _COUNTS, strict=True)
        )
    },
)

# From the velocities, the box, the needed words if there is a schedule, and the skin used.
Summarize = Callable[[mx.array, mx.array, list[mx.array], list[mx.array]], mx.array]


class Report(NamedTuple):
    """Of stacked replicas, it has the worst of each."""

    skin_used: Floats  # (evaluations, 2), outer and inner: a list was valid if this is at most 1
    sound: bool  # no velocity is NaN or absurd, and no constraint has failed
    needed: int  # the capacity that the last schedule takes
    box: Floats  # the smallest
    edges: Floats  # (3,): the longest of each


class Status:
    """Lazy: evaluate `arrays` along with the steps, and `read` them later."""

    def __init__(
        self,
        snapshot: Snapshot,
        needed_words: mx.array | None,
        skin_used: list[mx.array],
        summarize: Summarize,
    ) -> None:
        self._evaluations = len(skin_used)
        needed = [] if needed_words is None else [needed_words]
        starts = range(0, max(len(skin_used), 1), EVALUATIONS)
        self._words = [
            summarize(snapshot.velocities, snapshot.box, needed, skin_used[k : k + EVALUATIONS])
            for k in starts
        ]
        self.arrays = [_simt.staged(words) for words in self._words]

    def read(self) -> Report:
        words = np.array(_simt.read_staged(*self.arrays))
        reals, whole = words.view(np.float32).astype(np.float64), words[0].tolist()
        sizes, signs = reals[0, BOX:BOX_SIGNS].reshape(3, 3), whole[BOX_SIGNS]
        return Report(
            skin_used=reals[:, :FAULT].reshape(-1, 2)[: self._evaluations],
            sound=whole[FAULT] == 0,
            needed=whole[NEEDED],
            box=np.where(signs & _BITS, -sizes, sizes) if signs else sizes,
            edges=np.sqrt(reals[0, EDGES:BOX]),
        )


def summarizer(transform: Transform, kernels: bool, speed_limit: float) -> Summarize:
    summarize = transform.compiled(_words, kernels, speed_limit)
    if transform.replicas is None:
        return summarize

    def of_all(velocities: mx.array, box: mx.array, *others: list[mx.array]) -> mx.array:
        words, sizes = summarize(velocities, box, *others), mx.abs(box).sum(axis=(1, 2))[:, None]
        smallest = sizes == sizes.min()
        first = smallest & (mx.cumsum(smallest, axis=0) == 1)
        return mx.max(words * (first | (mx.arange(WORDS) < BOX)), axis=0)

    return of_all


def _words(
    kernels: bool,
    speed_limit: float,
    velocities: mx.array,
    box: mx.array,
    needed: list[mx.array],
    skin_used: list[mx.array],
) -> mx.array:
    if not kernels:
        return _plain_words(speed_limit, velocities, box)
    atoms, needed = len(velocities), needed or [mx.zeros(8, mx.int32)]
    stride = 32 * min(-(-atoms // 128), 1024) if _simt.backend() != "host" else _simt.lanes()
    arrays = [*skin_used, *[velocities] * (EVALUATIONS - len(skin_used))]
    (words,) = _KERNEL(
        stride,
        **dict(zip(_ARRAYS, arrays, strict=True)),
        **dict(zip(_COUNTS, map(len, arrays), strict=True)),
        velocities=velocities,
        needed_words=needed[0],
        box=box,
        words=(2 * WORDS,),  # not the size of a staging buffer
        evaluations=len(skin_used),
        last_needed_word=needed[0].size - 1,
        atoms=atoms,
        stride=stride,
        speed_limit=speed_limit,
    )
    return words[:WORDS]


def _plain_words(speed_limit: float, velocities: mx.array, box: mx.array) -> mx.array:
    speeds, flags = (velocities[:, :3] ** 2).sum(axis=1), velocities[:, 3]
    sound = ((speeds <= speed_limit**2) & (flags == 0)).all(keepdims=True)
    reals = mx.concatenate([(box * box).sum(axis=1), mx.abs(box).reshape(-1)])
    signs = ((box.reshape(-1) < 0) * 2 ** mx.arange(9)).sum(keepdims=True)
    head = mx.pad(1 - sound.astype(mx.int32), (FAULT, 1))
    return mx.pad(mx.concatenate([head, reals.view(mx.int32), signs]), (0, WORDS - BOX_SIGNS - 1))

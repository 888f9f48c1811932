"""Random numbers that depend only on the seed, a purpose, the atom and the step."""

import math
from collections.abc import Sequence
from pathlib import Path

import mlx.core as mx

from .. import _simt
from .settings import SEED, STEP

_PATH = Path(__file__).parent / "kernels" / "draw_noise.h"
_GAUSSIAN, _UNIFORM = (_simt.Kernel(_PATH, defines={"UNIFORM": flag}) for flag in (False, True))
_TURNS = [(10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20)]


def gaussian(clock: mx.array, purpose: int, atoms: int, kernels: bool) -> mx.array:
    """(atoms, 4), with w zero."""
    if kernels:
        return _GAUSSIAN(atoms, clock=clock, noise=(atoms, 4), rows=atoms, purpose=purpose)[0]
    bits = _bits(clock, purpose, atoms)
    radii = [mx.sqrt(-2 * mx.log(((b >> 1).astype(mx.float32) + 0.5) / 2**31)) for b in bits[::2]]
    angles = [b.view(mx.int32).astype(mx.float32) * (math.pi / 2**31) for b in bits[1::2]]
    x, y = radii[0] * mx.cos(angles[0]), radii[0] * mx.sin(angles[0])
    return mx.stack([x, y, radii[1] * mx.cos(angles[1]), mx.zeros(atoms)], axis=1)


def uniform(clock: mx.array, purpose: int, rows: int, kernels: bool) -> mx.array:
    """(rows, 4), from between 0 and 1 and never either."""
    if kernels:
        return _UNIFORM(rows, clock=clock, noise=(rows, 4), rows=rows, purpose=purpose)[0]
    return ((mx.stack(_bits(clock, purpose, rows), axis=1) >> 9).astype(mx.float32) + 0.5) / 2**23


def _bits(clock: mx.array, purpose: int, rows: int) -> list[mx.array]:
    words, zero = clock.view(mx.uint32), mx.array(0, mx.uint32)
    counter = [mx.arange(rows, dtype=mx.uint32), words[STEP, ...], words[STEP + 1, ...], zero]
    return threefry(counter, [words[SEED, ...], words[SEED + 1, ...], zero + purpose, zero])


def threefry(counter: Sequence[mx.array], key: Sequence[mx.array]) -> list[mx.array]:
    """Threefry-4x32-20 (Salmon, Moraes, Dror and Shaw, SC11, 2011)."""
    keys = [*key, key[0] ^ key[1] ^ key[2] ^ key[3] ^ 0x1BD11BDA]
    x = [word + k for word, k in zip(counter, key, strict=True)]
    for n in range(20):
        for side, turn in enumerate(_TURNS[n % 8]):
            a, b = 2 * side, 3 if (n + side) % 2 else 1
            x[a] = x[a] + x[b]
            x[b] = (x[b] << turn | x[b] >> 32 - turn) ^ x[a]
        if n % 4 == 3:
            x = [word + keys[(n // 4 + 1 + k) % 5] for k, word in enumerate(x)]
            x[3] = x[3] + (n // 4 + 1)
    return x

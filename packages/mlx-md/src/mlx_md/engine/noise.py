"""Normal deviates that depend only on the seed, a purpose, the atom and the step."""

import math
from collections.abc import Sequence
from pathlib import Path

import mlx.core as mx

from .. import _simt

_DRAW = _simt.Kernel(Path(__file__).parents[1] / "kernels" / "draw_noise.h")
_TURNS = [(10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20)]


def gaussian(clock: mx.array, purpose: int, atoms: int, kernels: bool) -> mx.array:
    """(atoms, 4), with w zero."""
    if kernels:
        return _DRAW(atoms, clock=clock, noise=(atoms, 4), atoms=atoms, purpose=purpose)[0]
    words, zero = clock.view(mx.uint32), mx.array(0, mx.uint32)
    counter = [mx.arange(atoms, dtype=mx.uint32), words[0], words[1], zero]
    bits = threefry(counter, [words[2], words[3], zero + purpose, zero])
    radii = [mx.sqrt(-2 * mx.log(((b >> 1).astype(mx.float32) + 0.5) / 2**31)) for b in bits[::2]]
    angles = [b.view(mx.int32).astype(mx.float32) * (math.pi / 2**31) for b in bits[1::2]]
    x, y = radii[0] * mx.cos(angles[0]), radii[0] * mx.sin(angles[0])
    return mx.stack([x, y, radii[1] * mx.cos(angles[1]), mx.zeros(atoms)], axis=1)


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

"""Distances, angles and dihedrals in plain MLX, from the vectors between a term's atoms."""

from collections.abc import Sequence

import mlx.core as mx

from ..geometry import two_sum

# Under this squared length or area, a direction is undefined and gets no force.
TINY = 1e-24
# As in the kernel: the squared sine of a bond angle under which a dihedral is undefined.
COLLINEAR = 1e-8


def dot(a: mx.array, b: mx.array) -> mx.array:
    return (a * b).sum(axis=-1)


def norm(a: mx.array) -> mx.array:
    return mx.sqrt(mx.maximum(dot(a, a), TINY))


def polynomial(coefficients: Sequence[mx.array | float], x: mx.array) -> mx.array:
    total = mx.zeros_like(x)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def in_nearest_image(start: mx.array, end: mx.array, box: mx.array) -> mx.array:
    """`end - start` less whole box vectors: c, b and a in turn, as in OpenMM. For a vector under
    half the box's least width, that is the shortest. No digit is lost on the way."""
    a, b, c = (box[k, ...] for k in range(3))
    normal = mx.linalg.cross(a, b)
    d, lost = two_sum(end, -start)
    for vector, direction in (c, normal), (b, mx.linalg.cross(normal, a)), (a, a):
        count = mx.stop_gradient(mx.round(dot(d, direction) / dot(vector, direction)))
        d, more = two_sum(d, -count[..., None] * vector)
        lost = lost + more
    return d + mx.stop_gradient(lost)


def bond_angle(u: mx.array, v: mx.array) -> mx.array:
    return mx.arctan2(norm(mx.linalg.cross(u, v)), dot(u, v))


def dihedral(d: mx.array) -> mx.array:
    u, v, w = d[:, 0], d[:, 1], d[:, 2]
    m, n = mx.linalg.cross(u, v), mx.linalg.cross(v, w)
    least = COLLINEAR * dot(v, v)
    defined = (dot(m, m) > least * dot(u, u)) & (dot(n, n) > least * dot(w, w))
    return mx.arctan2(mx.where(defined, norm(v) * dot(u, n), 0), mx.where(defined, dot(m, n), 1))


def flat_bottom(
    x: mx.array, lower: mx.array, upper: mx.array, linear_from: mx.array, k: mx.array
) -> mx.array:
    """An energy that is flat from `lower` to `upper`, then harmonic, and at last linear."""
    widest = linear_from - upper
    outside = mx.where(x > upper, x - upper, mx.where(x < lower, x - lower, 0))
    return k * mx.where(outside > widest, widest * (outside - widest / 2), outside * outside / 2)

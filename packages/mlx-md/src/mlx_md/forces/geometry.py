"""Small matrix algebra on the device. A matmul would keep only three digits on some GPUs."""

import mlx.core as mx


def times(vectors: mx.array, matrix: mx.array) -> mx.array:
    """`vectors[:, :3] @ matrix`."""
    return (
        vectors[:, 0:1] * matrix[0, ...]
        + vectors[:, 1:2] * matrix[1, ...]
        + vectors[:, 2:3] * matrix[2, ...]
    )


def two_sum(a: mx.array, b: mx.array) -> tuple[mx.array, mx.array]:
    """The sum, and what rounding has taken from it (Knuth)."""
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


def sum_of_outer(left: mx.array, right: mx.array) -> mx.array:
    """(3, 3): the sum over rows of outer(left, right), as in a virial or a kinetic tensor."""
    return mx.contiguous(left[:, :3].T[:, None] * right[:, :3].T[None]).sum(axis=2)


def volume(box: mx.array) -> mx.array:
    return mx.abs((mx.linalg.cross(box[0, ...], box[1, ...]) * box[2, ...]).sum())


def inverse(box: mx.array) -> mx.array:
    cofactors = mx.linalg.cross(mx.roll(box, -1, 0), mx.roll(box, -2, 0))
    return cofactors.T / (cofactors[0, ...] * box[0, ...]).sum()

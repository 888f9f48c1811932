"""Products with a 3x3 matrix, without matmul, which some GPUs run at three digits."""

import math

import mlx.core as mx


def times(vectors: mx.array, matrix: mx.array) -> mx.array:
    """`vectors @ matrix`, for vectors along the last axis."""
    x, y, z = mx.split(vectors, 3, axis=-1)
    return x * matrix[0] + y * matrix[1] + z * matrix[2]


def outer_sum(a: mx.array, b: mx.array) -> mx.array:
    """`a.T @ b`, for two (n, 3) arrays."""
    return long_sum(a[:, :, None] * b[:, None, :])


def long_sum(values: mx.array) -> mx.array:
    """The sum over the first axis, taken in two levels so that float32 keeps its digits."""
    side = math.isqrt(len(values)) + 1
    padding = mx.zeros((side * side - len(values), *values.shape[1:]))
    return mx.concatenate([values, padding]).reshape(side, side, *values.shape[1:]).sum(1).sum(0)


def reciprocal_cell(box: mx.array) -> tuple[mx.array, mx.array]:
    """The reciprocal vectors as rows, without a factor of 2 pi, and the volume."""
    normals = mx.linalg.cross(mx.roll(box, -1, axis=0), mx.roll(box, -2, axis=0))
    determinant = (box[0] * normals[0]).sum()
    return normals / determinant, mx.abs(determinant)

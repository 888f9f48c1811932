"""Products without matmul, which some GPUs run at three digits, and sums that keep float32's."""

import math
from collections.abc import Callable

import mlx.core as mx


def parts(array: mx.array) -> list[mx.array]:
    """Those along the first axis. `array[k]` is a gather, whose gradient has no `mx.jvp`."""
    return [array[k, ...] for k in range(len(array))]


def times(vectors: mx.array, matrix: mx.array) -> mx.array:
    """`vectors @ matrix`, for vectors along the last axis."""
    x, y, z = mx.split(vectors, 3, axis=-1)
    a, b, c = parts(matrix)
    return x * a + y * b + z * c


def times_own(vectors: mx.array, matrices: mx.array) -> mx.array:
    """Each vector times its own matrix. The leading axes broadcast."""
    return (vectors[..., None] * matrices).sum(axis=-2)


def outer_sum(a: mx.array, b: mx.array) -> mx.array:
    """`a.T @ b`, for two (n, 3) arrays."""
    return long_sum(a[:, :, None] * b[:, None, :])


def long_sum(values: mx.array) -> mx.array:
    """The sum over the first axis, taken in two levels so that float32 keeps its digits."""
    side = math.isqrt(len(values)) + 1
    padding = mx.zeros((side * side - len(values), *values.shape[1:]))
    return mx.concatenate([values, padding]).reshape(side, side, *values.shape[1:]).sum(1).sum(0)


def split_sums(values: mx.array) -> mx.array:
    """The sums of the rows, with the digits of a float64, as three rows: (a + b) * c.

    In units of c the whole parts are so small that float32 adds them exactly.
    """
    unit = mx.maximum(mx.abs(values).max(axis=1, keepdims=True) * (values.shape[1] / 2**23), 1e-37)
    scaled = values / unit
    whole = mx.round(scaled)
    return mx.stack([whole.sum(axis=1), (scaled - whole).sum(axis=1), unit[:, 0]])


def repeated(values: mx.array, count: int) -> mx.array:
    """`count` copies along a new first axis, whose gradients are summed as in `long_sum`."""
    side = math.isqrt(count) + 1
    line = mx.broadcast_to(values.reshape(1, 1, *values.shape), (side, 1, *values.shape))
    return mx.broadcast_to(line, (side, side, *values.shape)).flatten(0, 1)[:count]


def reciprocal_cell(box: mx.array) -> tuple[mx.array, mx.array]:
    """The reciprocal vectors as rows, without a factor of 2 pi, and the volume."""
    normals = mx.linalg.cross(mx.roll(box, -1, axis=0), mx.roll(box, -2, axis=0))
    determinant = (box[:1] * normals[:1]).sum()
    return normals / determinant, mx.abs(determinant)


def reciprocal_cells(boxes: mx.array) -> tuple[mx.array, mx.array]:
    """`reciprocal_cell` of each of the (n, 3, 3) boxes."""
    reciprocal, volumes = mx.vmap(reciprocal_cell)(boxes)
    return reciprocal, volumes


def strain_virial(energy: Callable[[mx.array], mx.array]) -> mx.array:
    """Minus the derivative of an energy by the (3, 3) deformation that it takes, at no strain."""
    slope: mx.array = mx.grad(energy)(mx.eye(3))
    return -slope


def nan_if_too_long(box: mx.array, inverse_longest: tuple[float, ...]) -> mx.array | float:
    """A factor of 1, or NaN if a box vector is longer than its limit. Zeros mean no limit."""
    if not any(inverse_longest):
        return 1.0
    squares = mx.square(mx.stop_gradient(box) * mx.array(inverse_longest)[:, None]).sum(axis=1)
    return nan_unless(~(squares > 1).any())


def nan_unless(sound: mx.array) -> mx.array:
    """A factor of 1 or NaN."""
    # A root, as `mx.compile` would have to write a constant NaN into its source.
    return mx.sqrt(mx.where(mx.stop_gradient(sound), 1.0, -1.0))

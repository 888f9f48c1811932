"""Reading and adding by index, under every transform.

MLX has no `mx.jvp` for a scatter, and so none for the gradient of a gather. Both are linear, and
each is the other's transpose, so these two give each other's rules.

On the CPU, `take_along_axis` and its transpose are up to ten times as quick as indexing.
"""

from collections.abc import Callable
from typing import Any

import mlx.core as mx

from ._simt import backend

Linear = Callable[[mx.array, mx.array, int], mx.array]  # of values, index and count


def taken(values: mx.array, index: mx.array) -> mx.array:
    """`values[index]`, for a flat `index` into the first axis."""
    return _taken(values, index, len(values))


def added(values: mx.array, index: mx.array, count: int) -> mx.array:
    """`count` sums, with each of the `values` added at its place in the flat `index`."""
    return _with_rules(_scatter, added, _taken, values, index, count)


def _taken(values: mx.array, index: mx.array, count: int) -> mx.array:
    return _with_rules(_gather, _taken, added, values, index, count)


def _gather(values: mx.array, index: mx.array, _count: int) -> mx.array:
    if backend() != "host" or not index.size:
        return values[index]
    return mx.take_along_axis(values, index.reshape(-1, *[1] * (values.ndim - 1)), axis=0)


def _scatter(values: mx.array, index: mx.array, count: int) -> mx.array:
    zeros = mx.zeros((count, *values.shape[1:]))
    if backend() != "host" or not index.size:
        return zeros.at[index].add(values)
    return mx.vjp(lambda sums: _gather(sums, index, count), [zeros], [values])[1][0]


def _with_rules(
    plain: Linear, itself: Linear, transpose: Linear, values: mx.array, index: mx.array, count: int
) -> mx.array:
    # Without `stop_gradient`, `mx.jvp` would go through the plain operation as well.
    function: Any = mx.custom_function(lambda v, i: plain(mx.stop_gradient(v), i, count))
    function.jvp(lambda given, tangents: itself(tangents[0], given[1], count))
    function.vjp(
        lambda given, cotangent, _: (transpose(cotangent, given[1], count), mx.zeros_like(given[1]))
    )

    def stacked(given: tuple[mx.array, ...], axes: tuple[int | None, ...]) -> tuple[mx.array, int]:
        """The copies are laid end to end, each with `count` places of its own."""
        pairs = list(zip(given, axes, strict=True))
        copies = next(a.shape[axis] for a, axis in pairs if axis is not None)
        v, i = (
            mx.broadcast_to(a, (copies, *a.shape)) if axis is None else mx.moveaxis(a, axis, 0)
            for a, axis in pairs
        )
        places = i + count * mx.arange(copies)[:, None]
        found = itself(v.flatten(0, 1), places.flatten(), copies * count)
        return found.reshape(copies, len(found) // copies, *found.shape[1:]), 0

    function.vmap(stacked)
    result: mx.array = function(values, mx.stop_gradient(index))
    return result

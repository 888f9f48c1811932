"""Reading and adding by index, under every transform.

MLX has no `mx.jvp` for a scatter, and so none for the gradient of a gather. Both are linear, and
each is the other's transpose, so these two give each other's rules.
"""

from collections.abc import Callable
from typing import Any

import mlx.core as mx

Linear = Callable[[mx.array, mx.array, int], mx.array]  # of values, index and count


def taken(values: mx.array, index: mx.array) -> mx.array:
    """`values[index]`, for a flat `index` into the first axis."""
    return _taken(values, index, len(values))


def added(values: mx.array, index: mx.array, count: int) -> mx.array:
    """`count` sums, with each of the `values` added at its place in the flat `index`."""

    def plain(values: mx.array, index: mx.array, count: int) -> mx.array:
        return mx.zeros((count, *values.shape[1:])).at[index].add(values)

    return _with_rules(plain, added, _taken, values, index, count)


def _taken(values: mx.array, index: mx.array, count: int) -> mx.array:
    return _with_rules(lambda v, i, _: v[i], _taken, added, values, index, count)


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

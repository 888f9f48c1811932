"""Lists whose length depends on values, in arrays of fixed shape and plain MLX."""

import mlx.core as mx

from . import _simt


def number(value: float, dtype: mx.Dtype = mx.int32) -> mx.array:
    """The result of an operation. `mx.compile` would build a new kernel for each plain number."""
    return mx.array([value], dtype).reshape(())


def expanded(sizes: mx.array, room: int | None) -> tuple[mx.array, mx.array, mx.array]:
    """For each member of runs of these sizes: its run, its rank in that, and whether it exists.

    The arrays have `room` elements. None reads how many it takes, and gives at least one.
    """
    ends = mx.cumsum(sizes)
    room = max(int(_simt.to_host(ends[-1:])[0]), 1) if room is None else room
    # A run begins wherever the one before it ends.
    begun = mx.zeros(room + 1, mx.int32).at[mx.minimum(ends[:-1], number(room, ends.dtype))].add(1)
    run, index = mx.cumsum(begun[:room]), mx.arange(room, dtype=ends.dtype)
    exists = index < ends[-1:]
    return run, (index - (ends - sizes)[run]) * exists, exists


def chosen(keep: mx.array, room: int | None) -> tuple[mx.array, mx.array]:
    """Where `keep` is true, in `room` elements as for `expanded`, and whether each exists."""
    where, _, exists = expanded(keep.astype(mx.int64), room)
    return where, exists

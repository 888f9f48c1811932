"""Vectors and sums between NumPy's float64 and the device, where a vector is a row of four."""

from collections.abc import Callable

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from .. import _simt
from ..model.arrays import Floats


def rows_of(values: Floats, fourth: Floats | float = 0.0) -> mx.array:
    """Upload (n, 3) values as (n, 4) float32."""
    return _simt.to_device(np.column_stack([values, np.broadcast_to(fourth, len(values))]))


def vectors_of(rows: mx.array) -> Floats:
    """Download the first three columns."""
    return _simt.to_host(rows)[:, :3].astype(np.float64)


def as_array(value: ArrayLike | mx.array) -> mx.array:
    """A user's number or array on the device, with its shape. MLX's own are left as they are."""
    if isinstance(value, mx.array):
        return value
    values = np.asarray(value)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"expected a number or an array of numbers, not {value!r}")
    if values.dtype.kind == "b":
        return mx.array(values)
    dtype = np.float32 if values.dtype.kind == "f" else np.int32
    return _simt.to_device(values, dtype).reshape(values.shape)


def as_numpy(array: mx.array) -> np.ndarray:
    """A copy on the host, with real numbers as float64. A scalar has no axes."""
    if mx.issubdtype(array.dtype, mx.floating):
        return _simt.to_host(array.astype(mx.float32)).astype(np.float64)
    return _simt.to_host(array)


def column_sums(*shares: mx.array) -> list[Floats]:
    """Of each 2-D array, finished in float64. A GPU sums most of it first, to keep reads small."""
    return begun_sums(*shares)()


def begun_sums(*shares: mx.array) -> Callable[[], list[Floats]]:
    """Queue the device's part of `column_sums`. The result waits for that, and finishes them."""
    if _simt.backend() == "host":
        mx.eval(shares)
        return lambda: [np.asarray(array).sum(axis=0, dtype=np.float64) for array in shares]
    partials = []
    for array in shares:
        rows, columns = array.shape
        runs = 32 // columns
        padded = mx.pad(array.T, [(0, 0), (0, -rows % runs)])
        partials.append(padded.reshape(columns, runs, -1).sum(2))
    copies = list(map(_simt.staged, partials))
    if not _simt.in_transform():
        mx.async_eval(copies)  # type: ignore[no-untyped-call]
    return lambda: [
        copy[: partial.size].reshape(partial.shape).sum(axis=1, dtype=np.float64)
        for copy, partial in zip(_simt.read_staged(*copies), partials, strict=True)
    ]


def as_kernel_input(number: mx.array) -> mx.array:
    """A scalar as the shortest float32 array that a kernel reads without being padded."""
    length = 1 if _simt.is_recording() else 8
    return mx.broadcast_to(number.astype(mx.float32).reshape(()), (length,))

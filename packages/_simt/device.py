"""Which back end is in use, and transfers that keep working arrays in the device's own memory.

On CUDA, MLX moves an array that the host makes or reads into host memory, where kernels read it
ten times slower, and its buffer cache later hands that buffer out as some kernel's output. So
the host only ever touches a staging copy. Small copies all have one size, which keeps their
buffers apart in the cache; after a larger one the cache is emptied.
"""

from typing import Any, Literal

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike, NDArray

from .transforms import evaluate

Backend = Literal["host", "cuda", "metal"]

STAGING_WORDS = 64
_GPU: Backend = "metal" if mx.metal.is_available() else "cuda"


def backend() -> Backend:
    """The back end of MLX's default device."""
    return _GPU if mx.default_device().type == mx.gpu else "host"


def to_device(
    values: ArrayLike, dtype: type[np.float32 | np.int32] = np.float32, wait: bool = True
) -> mx.array:
    """Upload `values` as float32 or int32. Above 64 values this is for set-up, not for loops.

    Without `wait`, a smaller array is left lazy, so that the host does not wait for the device.
    """
    data = np.ascontiguousarray(values, dtype)
    if backend() != "cuda" or data.size == 0:
        return mx.array(data)
    if data.size <= STAGING_WORDS:
        # A reversal is a copy, which cannot take over the buffer that it reads.
        backwards = mx.array(np.resize(data, STAGING_WORDS)[::-1].copy())
        array = mx.contiguous(backwards[::-1][: data.size]) if data.size > 1 else backwards[-1:] * 1
        array = array.reshape(data.shape)
        if wait:
            mx.eval(array)
        return array
    mx.clear_cache()
    source = mx.array(data)  # while this is referenced, the product cannot take over its buffer
    array = source * 1
    mx.eval(array)
    mx.synchronize()
    del source
    mx.clear_cache()
    return array


def to_host(array: mx.array) -> NDArray[Any]:
    """Download a copy of `array`, which stays where it is.

    Unlike `np.array`, it raises the error of a failed computation and cuts no gradient.
    """
    # Before any copy: CUDA work that waits for a CPU stream misses its error, and may hang.
    evaluate(array)
    if backend() != "cuda" or array.size == 0 or array.dtype == mx.float64:  # a type of the CPU's
        return np.array(array)
    if array.size <= STAGING_WORDS:
        return read_staged(staged(array))[0][: array.size].reshape(array.shape)
    copy = array * 1
    (values,) = read_staged(copy)
    mx.synchronize()
    del copy
    mx.clear_cache()
    return values


def staged(array: mx.array) -> mx.array:
    """A flat, lazy copy of up to 64 values, repeated to the size that the host may read.

    Keep `array` until the copy is evaluated, or that may take over its buffer.
    """
    flat = array.reshape(-1)
    copies = STAGING_WORDS // flat.size
    if copies == 1:
        return flat * 1
    return mx.contiguous(mx.broadcast_to(flat, (copies, flat.size))).reshape(-1)


def read_staged(*copies: mx.array) -> list[NDArray[Any]]:
    """The values of copies that `staged` made, in one wait. A failed computation raises."""
    evaluate(copies)
    return [np.array(copy) for copy in copies]

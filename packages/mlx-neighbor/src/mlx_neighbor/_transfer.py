"""Moves per-atom arrays between host and device on every call, without emptying MLX's cache.

On CUDA, a buffer that the host has touched is slow for kernels, also once the cache hands it out
again. So the host touches only staging buffers, of sizes that little else asks for.
"""

import itertools
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from . import _simt
from ._simt.arguments import as_array

# Lanes may read this far past the end of an array.
SLACK = 32


def upload(*arrays: NDArray[Any]) -> list[mx.array]:
    """The arrays as float32 or int32, in one transfer."""
    kinds = [np.float32 if a.dtype.kind == "f" else np.int32 for a in arrays]
    if _simt.backend() != "cuda":
        return [mx.array(np.ascontiguousarray(a, k)) for a, k in zip(arrays, kinds, strict=True)]
    *starts, end = itertools.accumulate((-(-a.size // 4) * 4 for a in arrays), initial=0)
    words = np.empty(_staging_words(end), np.int32)
    for array, kind, start in zip(arrays, kinds, starts, strict=True):
        words[start : start + array.size].view(kind).reshape(array.shape)[...] = array
    # While `staging` is referenced, the product cannot take over its buffer.
    staging = mx.array(words)
    copy = staging[:end] * 1
    mx.eval(copy)
    parts = [copy[s : s + a.size].reshape(a.shape) for a, s in zip(arrays, starts, strict=True)]
    return [p.view(mx.float32) if k is np.float32 else p for p, k in zip(parts, kinds, strict=True)]


def download(given: Any, name: str = "an argument") -> NDArray[Any]:
    """Anything array-like in NumPy. It may share memory with `given`.

    It cuts no gradient, and raises for a failed computation and under `mx.compile` or `mx.vmap`.
    """
    values = as_array(name, given)
    if not isinstance(values, mx.array):
        return values
    if values.dtype == mx.bfloat16:
        values = values.astype(mx.float32)
    _simt.evaluate(values)
    if _simt.backend() != "cuda" or values.dtype == mx.float64:
        return np.asarray(values)
    if values.size <= 64:
        return _simt.to_host(values)
    staging = mx.pad(values.reshape(-1), (0, _staging_words(values.size) - values.size))
    _simt.evaluate(staging)
    return np.asarray(staging)[: values.size].reshape(values.shape)


def _staging_words(words: int) -> int:
    step = 1 << max(words.bit_length() - 2, 16)
    return -(-words // step) * step + 23_456

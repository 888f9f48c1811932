"""The safety net: kernels serve a device only after they have agreed with plain MLX on it."""

import math
import warnings
from collections.abc import Callable, Mapping
from contextvars import ContextVar

import mlx.core as mx
import numpy as np

from .device import Backend, backend
from .dialect import shared

# If set, it is given every launch in any package, which it may leave unmade: see recording.py.
RECORDER: ContextVar[Callable[..., list[mx.array]] | None] = shared(
    "recorder", lambda: ContextVar("recorder", default=None)
)

# For each thing compared, the error found and the largest that is allowed.
Comparison = Mapping[str, tuple[float, float]]
# How a kernel fails to build, load or run. Metal refuses a launch with a ValueError.
KERNEL_ERRORS = (RuntimeError, ValueError, OSError)


class KernelsUnavailable(RuntimeWarning):
    """The much slower plain-MLX route has taken over."""


class Route:
    """Decides once for each back end whether a package's kernels are used.

    `compare` runs them and the plain-MLX route on a small case. While it runs, `use_kernels`
    is true. It should run the plain route under `mx.stream(mx.cpu)`: on CUDA, MLX takes seconds
    to compile each kind of gather and scatter.
    """

    def __init__(self, package: str, compare: Callable[[], Comparison]) -> None:
        self._package, self._compare = package, compare
        self._usable: dict[Backend, bool] = {}

    def use_kernels(self) -> bool:
        target = backend()
        if target not in self._usable:
            self._usable[target] = True
            try:
                problem = problem_in(self._compare)
            finally:
                del self._usable[target]
                mx.clear_cache()  # of buffers that the host has touched; see device.py
            if problem:
                message = (
                    f"{self._package} is using its slow plain-MLX route on {target}: {problem}"
                )
                warnings.warn(message, KernelsUnavailable, stacklevel=2)
            self._usable[target] = not problem
        return self._usable[target]


def problem_in(compare: Callable[[], Comparison]) -> str:
    """In words, how the comparison fails. Empty if it passes."""
    token = RECORDER.set(None)  # a kernel's first use may be within a recording
    try:
        comparison = compare()
    except KERNEL_ERRORS as error:
        return f"a kernel failed: {error}"
    finally:
        RECORDER.reset(token)
    return "; ".join(
        f"{name} is off by {error:.1e}, where {limit:.0e} is allowed"
        for name, (error, limit) in comparison.items()
        if not error <= limit
    )


def disagreement(result: mx.array | np.ndarray, reference: mx.array | np.ndarray) -> float:
    """The largest difference, relative to the largest magnitude in `reference`.

    It is infinite if the shapes differ or a value is not finite. A device's error is raised.
    """
    mx.eval(result, reference)  # NumPy's conversion would drop that error
    a, b = np.array(result, np.float64), np.array(reference, np.float64)
    if a.shape != b.shape or not np.isfinite([a, b]).all():
        return math.inf
    difference, scale = float(np.abs(a - b).max(initial=0)), float(np.abs(b).max(initial=0))
    if scale == 0:
        return math.inf if difference else 0.0
    return difference / scale

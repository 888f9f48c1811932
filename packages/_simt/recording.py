"""What a function launches, if it is nothing but kernels, views, and what operations.py knows."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx

from .launches import Call, Recording
from .operations import NotOnlyKernels
from .reader import Reader
from .route import RECORDER
from .source import Source


def record(
    function: Callable[..., list[mx.array]],
    arguments: Sequence[mx.array],
    may_compute: Callable[[], bool] = lambda: False,
) -> Recording:
    """Trace `function(*arguments)`, and launch nothing that depends on the arguments.

    `may_compute` is asked, if MLX computes anything in it, whether kernels of ours may do that.

    Raises:
        NotOnlyKernels: If it cannot be recorded.
    """
    calls: list[Call] = []

    def stand_in(
        source: Source,
        launcher: Any,
        count: int,
        inputs: list[mx.array],
        shapes: list[tuple[int, ...]],
        dtypes: list[mx.Dtype],
        scalars: list[int | float],
    ) -> Any:
        if _evaluate_constants(inputs) == len(inputs):
            return launcher(count, inputs, shapes, dtypes, scalars)
        calls.append(Call(source, launcher, count, shapes, scalars))
        # This is MLX's one node of any inputs and outputs that it exports on every back end.
        names = [f"a{k}" for k in range(len(inputs) + len(shapes))]
        node: Any = mx.fast.metal_kernel(
            f"call{len(calls) - 1}", names[: len(inputs)], names[len(inputs) :], ""
        )
        return node(
            inputs=inputs,
            output_shapes=shapes,
            output_dtypes=dtypes,
            grid=(1, 1, 1),
            threadgroup=(1, 1, 1),
        )

    def with_stand_ins(*arrays: mx.array) -> list[mx.array]:
        results = function(*arrays)
        _evaluate_constants(results)
        return results

    exported: list[dict[str, Any]] = []
    token = RECORDER.set(stand_in)
    try:
        mx.export_function(exported.append, with_stand_ins, *arguments)
    except (RuntimeError, ValueError) as error:
        raise NotOnlyKernels(str(error)) from None  # MLX cannot export every operation
    finally:
        RECORDER.reset(token)
    reader = Reader(exported, calls)
    if reader.kernels and not may_compute():
        raise NotOnlyKernels("MLX computes something in the function")
    return reader.with_launchers()


def is_recording() -> bool:
    """Whether `record` is tracing the caller. It fails on any rule for a derivative."""
    return RECORDER.get() is not None


def kept_apart(array: mx.array) -> mx.array:
    """The same values. What they are made of is not fused with what is made of them."""
    # MLX exports no operation that does nothing, so `Reader` takes this for one.
    return mx.maximum(array, array) if is_recording() else mx.contiguous(array)


def _evaluate_constants(arrays: Sequence[mx.array]) -> int:
    """Returns how many are constant. MLX refuses to evaluate the others."""
    constant = 0
    for array in arrays:
        with contextlib.suppress(ValueError):
            mx.eval(array)
            constant += 1
    return constant

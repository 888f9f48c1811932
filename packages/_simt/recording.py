"""What a function launches, if it is nothing but kernels and views of their arrays."""

import contextlib
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from .route import RECORDER
from .source import Source

# MLX's operations that only give another view, in NumPy: from an array, the operation's arguments
# and the shape of its first result.
_VIEWS: dict[str, Callable[[NDArray[Any], Any, tuple[int, ...]], list[NDArray[Any]]]] = {
    "Split": lambda a, arguments, _: np.split(a, *arguments),
    "Slice": lambda a, arguments, _: [a[tuple(map(slice, *arguments))]],
    "Transpose": lambda a, arguments, _: [a.transpose(*arguments)],
    "Broadcast": lambda a, _, shape: [np.broadcast_to(a, shape)],
    **dict.fromkeys(
        ["Reshape", "Flatten", "Unflatten", "Squeeze", "ExpandDims", "Contiguous", "Copy"],
        lambda a, _, shape: [a.reshape(shape)],
    ),
}
_CALL = re.compile(r"custom_kernel_call(\d+)")


class NotOnlyKernels(Exception):
    """MLX itself computes something in the function."""


class View(NamedTuple):
    """Evenly spaced runs of a buffer's words."""

    buffer: int
    start: int
    length: int  # of a run
    runs: int = 1
    stride: int = 0


class Call(NamedTuple):
    source: Source
    launcher: Any
    count: int  # type: ignore[assignment]
    shapes: list[tuple[int, ...]]
    scalars: list[int | float]
    inputs: Sequence[View] = ()
    outputs: Sequence[int] = ()  # buffers

    @property
    def buffers(self) -> set[int]:
        return {*(view.buffer for view in self.inputs), *self.outputs}


class Result(NamedTuple):
    view: View
    shape: tuple[int, ...]
    dtype: mx.Dtype


class Recording(NamedTuple):
    """Buffers are numbered from the function's arguments on, and then come the `constants`."""

    sizes: list[int]  # of each buffer, in words
    constants: list[mx.array]
    calls: list[Call]
    results: list[Result | int]  # a number is that of an argument or constant, unchanged

    def last_calls(self) -> dict[int, int]:
        """By buffer, the number of the last call that uses it. A result's outlasts all calls."""
        last = {buffer: n for n, call in enumerate(self.calls) for buffer in call.buffers}
        return last | {
            r.view.buffer: len(self.calls) for r in self.results if isinstance(r, Result)
        }


def record(function: Callable[..., list[mx.array]], arguments: Sequence[mx.array]) -> Recording:
    """Trace `function(*arguments)`, and launch nothing that depends on the arguments.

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
    return _read(exported, calls)


def is_recording() -> bool:
    """Whether `record` is tracing the caller. It fails on any rule for a derivative."""
    return RECORDER.get() is not None


def _evaluate_constants(arrays: Sequence[mx.array]) -> int:
    """Returns how many are constant. MLX refuses to evaluate the others."""
    constant = 0
    for array in arrays:
        with contextlib.suppress(ValueError):
            mx.eval(array)
            constant += 1
    return constant


def _read(exported: list[dict[str, Any]], traced: list[Call]) -> Recording:
    listed: dict[str, Any] = {each["type"]: each.get(each["type"]) for each in exported}
    constants = [(name, a.shape, a.dtype) for name, a in listed["constants"]]
    recording = Recording([], [array for _, array in listed["constants"]], [], [])
    # By name, an array that is never touched: NumPy works out where each of its views lies.
    layouts: dict[str, tuple[int, NDArray[np.int32], NDArray[np.int32]]] = {}

    def add_buffer(name: str, shape: tuple[int, ...], _: mx.Dtype) -> int:
        whole = np.empty(shape, np.int32)
        layouts[name] = len(recording.sizes), whole, whole
        recording.sizes.append(whole.size)
        return layouts[name][0]

    given = {each[0]: add_buffer(*each) for each in (*listed["inputs"], *constants)}
    for node in (each for each in exported if each["type"] == "primitive"):
        inputs, outputs = node["inputs"], node["outputs"]
        if node["name"] == "CustomKernel" and (named := _CALL.match(node["arguments"][0])):
            call = traced[int(named[1])]
            call = _with_inputs(call, [_view(*layouts[name], dtype) for name, _, dtype in inputs])
            recording.calls.append(call._replace(outputs=[add_buffer(*each) for each in outputs]))
        elif node["name"] in _VIEWS:
            buffer, whole, part = layouts[inputs[0][0]]
            views = _VIEWS[node["name"]](part, node["arguments"], outputs[0][1])
            layouts |= {o[0]: (buffer, whole, v) for o, v in zip(outputs, views, strict=True)}
        else:
            raise NotOnlyKernels(node["name"])
    for name, shape, dtype in listed["outputs"]:
        same = given.get(name)
        recording.results.append(
            Result(_view(*layouts[name], dtype), shape, dtype) if same is None else same
        )
    return recording


def _view(buffer: int, whole: NDArray[Any], part: NDArray[Any], dtype: mx.Dtype) -> View:
    if dtype.size != 4 or not np.may_share_memory(whole, part):
        raise NotOnlyKernels("an array has to be copied or converted")
    start = (part.ctypes.data - whole.ctypes.data) // 4
    if part.flags.c_contiguous:
        return View(buffer, start, part.size)
    if not part[0, ...].flags.c_contiguous:
        raise NotOnlyKernels("an array has to be rearranged")
    return View(buffer, start, math.prod(part.shape[1:]), len(part), part.strides[0] // 4)


def _with_inputs(call: Call, views: list[View]) -> Call:
    """A stacked kernel is told the stride of each input, and so reads its runs where they lie."""
    scalars, first_stride = list(call.scalars), len(call.source.having(""))
    for k, view in enumerate(views, first_stride):
        if view.runs > 1:
            if not (call.source.stacked and scalars[k] == view.length):
                raise NotOnlyKernels("an input has to be made contiguous")
            scalars[k] = view.stride
    return call._replace(inputs=views, scalars=scalars)

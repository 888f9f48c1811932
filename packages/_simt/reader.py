"""Makes a `Recording` of the graph that MLX has exported of a function."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from .device import to_host
from .kernel import Kernel, Shape, build_together
from .launches import Call, Recording, Result, View
from .operations import REDUCTIONS, TYPES, NotOnlyKernels, Place, Value, form_of, launch_for

_RESHAPES = "Reshape", "Flatten", "Unflatten"
# MLX's operations that only give another view, in NumPy: from an array, the operation's arguments
# and the shape of its first result.
_VIEWS: dict[str, Callable[[NDArray[Any], Any, tuple[int, ...]], list[NDArray[Any]]]] = {
    "Split": lambda a, arguments, _: np.split(a, *arguments),
    "Slice": lambda a, arguments, _: [a[tuple(map(slice, *arguments))]],
    "Transpose": lambda a, arguments, _: [a.transpose(*arguments)],
    "Broadcast": lambda a, _, shape: [np.broadcast_to(a, shape)],
    **dict.fromkeys(
        [*_RESHAPES, "Squeeze", "ExpandDims", "Full"], lambda a, _, shape: [a.reshape(shape)]
    ),
}
_CALL = re.compile(r"custom_kernel_call(\d+)")
# A value of more operations in a row is stored, so that no kernel grows without bound.
DEEPEST = 100
MOST_KERNELS = 50  # of different source, for the operations of one function


class Reader:
    """In the `exported` graph, each of the `traced` calls has a stand-in."""

    def __init__(self, exported: list[dict[str, Any]], traced: list[Call]) -> None:
        listed: dict[str, Any] = {each["type"]: each.get(each["type"]) for each in exported}
        constants = [array for _, array in listed["constants"]]
        self._recording = Recording(len(listed["inputs"]), [], constants, [], [])
        self.kernels: dict[int, Kernel] = {}  # for MLX's operations, by the number of their call
        self._depths: dict[Value, int] = {}
        every = [*listed["inputs"], *((name, a.shape, a.dtype) for name, a in listed["constants"])]
        given = {name: self._in_new_buffer(shape, dtype) for name, shape, dtype in every}
        self._values = dict(given)
        for value in given.values():
            if value.dtype.size != 4:  # no kernel can read it
                value.place = None
        self._numbers: dict[Value, mx.array | Value] = {
            given[name]: array for name, array in listed["constants"] if array.size == 1
        }
        for node in (each for each in exported if each["type"] == "primitive"):
            operands = [self._values[name] for name, _, _ in node["inputs"]]
            names, shapes, dtypes = zip(*node["outputs"], strict=True)
            if node["name"] == "CustomKernel" and (named := _CALL.match(node["arguments"][0])):
                values = self._called(traced[int(named[1])], operands, shapes, dtypes)
            elif node["name"] in _VIEWS:
                values = self._viewed(node["name"], node["arguments"], operands[0], shapes)
            else:
                values = [
                    self._computed(node["name"], node["arguments"], operands, shapes[0], dtypes[0])
                ]
            self._values |= zip(names, values, strict=True)
        for name, shape, dtype in listed["outputs"]:
            self._recording.results.append(
                list(given).index(name)
                if name in given
                else Result(self._view(self._values[name], in_runs=True), shape, dtype)
            )

    def with_launchers(self) -> Recording:
        """Only now is anything compiled, as it is known to be of use."""
        if len(distinct := set(self.kernels.values())) > MOST_KERNELS:
            raise NotOnlyKernels("its operations would take too long to compile")
        build_together(*distinct)
        calls = self._recording.calls
        for number, kernel in self.kernels.items():
            calls[number] = calls[number]._replace(launcher=kernel.launcher())
        return self._recording

    def _called(
        self, call: Call, inputs: list[Value], shapes: Sequence[Shape], dtypes: Sequence[mx.Dtype]
    ) -> list[Value]:
        """A stacked kernel is told the stride of each input, and reads its runs where they lie."""
        scalars, views = list(call.scalars), []
        for k, value in enumerate(inputs, len(call.source.having(""))):
            is_stack = call.source.stacked and scalars[k] == math.prod(value.shape[1:])
            views.append(view := self._view(value, in_runs=is_stack))
            if view.runs > 1:
                scalars[k] = view.stride
        outputs = list(map(self._in_new_buffer, shapes, dtypes))
        buffers = [self._stored(value).buffer for value in outputs]
        self._recording.calls.append(call._replace(inputs=views, scalars=scalars, outputs=buffers))
        return outputs

    def _viewed(self, name: str, arguments: Any, of: Value, shapes: Sequence[Shape]) -> list[Value]:
        def view(k: int, words: NDArray[np.int32]) -> NDArray[np.int32]:
            return _VIEWS[name](words, arguments, shapes[0])[k]

        # Any view can be given other axes of length one. Another shape may take a copy.
        if name in _RESHAPES and _long_axes(of.shape) != _long_axes(shapes[0]):
            place = self._stored(of)
            of = of if np.may_share_memory(place.whole, view(0, place.part)) else self._copied(of)
        values = []
        for k, shape in enumerate(shapes):
            if of.place and of not in self._numbers:
                values.append(
                    Value(shape, of.dtype, of.place._replace(part=view(k, of.place.part)))
                )
            else:
                rearrange = functools.partial(view, k)
                values.append(self._of([of], Value(shape, of.dtype, rearrange=rearrange)))
        return values

    def _computed(
        self, name: str, arguments: Any, operands: list[Value], shape: Shape, dtype: mx.Dtype
    ) -> Value:
        if name == "Maximum" and operands[0] is operands[1]:  # from `kept_apart`
            self._stored(operands[0])
            return operands[0]
        if name != "Reduce":
            return self._of(operands, Value(shape, dtype, form=form_of(name, arguments, dtype)))
        (value,), (kind, axes), results = operands, arguments, math.prod(shape)
        form_of(REDUCTIONS[kind], [], dtype)  # which refuses other types
        order = [axis for axis in range(len(shape)) if axis not in axes] + list(axes)
        (value,) = self._viewed("Transpose", [order], value, [tuple(value.shape[k] for k in order)])
        while True:
            length = math.prod(value.shape) // max(results, 1)
            value = self._copied(value, dtype, length, REDUCTIONS[kind])
            if math.prod(value.shape) == results:
                return self._viewed("Reshape", [], value, [shape])[0]

    def _of(self, operands: list[Value], value: Value) -> Value:
        """The same, with its operands. A constant of one element is taken as a number."""
        value.operands = [
            self._as_number(each) if each in self._numbers else each for each in operands
        ]
        depths = (self._depths.get(each, 0) for each in operands if each.place is None)
        self._depths[value] = 1 + max(depths, default=0)
        if self._depths[value] > DEEPEST:
            self._stored(value)
        return value

    def _as_number(self, constant: Value) -> Value:
        if isinstance(known := self._numbers[constant], mx.array):
            if constant.dtype not in TYPES:
                raise NotOnlyKernels(f"a constant is of {constant.dtype}")
            known = Value(constant.shape, constant.dtype, number=to_host(known).item())
            self._numbers[constant] = known
        return known

    def _stored(self, value: Value) -> Place:
        if value.place is None:
            value.place = self._copied(value).place
        assert value.place is not None
        return value.place

    def _copied(
        self, value: Value, dtype: mx.Dtype | None = None, length: int = 1, reduction: str = "Add"
    ) -> Value:
        """In a new buffer. With a `length`, it is flat, and one round of a reduction."""
        dtype = value.dtype if dtype is None else dtype
        kernel, items, buffers, scalars = launch_for(value, dtype, length, reduction)
        copy = self._in_new_buffer(value.shape if length == 1 else (items,), dtype)
        inputs = [View(buffer, 0, self._recording.sizes[buffer]) for buffer in buffers]
        outputs = [self._stored(copy).buffer]
        self.kernels[len(self._recording.calls)] = kernel
        self._recording.calls.append(
            Call(kernel.source, None, items, [(items,)], scalars, inputs, outputs)
        )
        return copy

    def _view(self, value: Value, in_runs: bool) -> View:
        """Contiguous, or with `in_runs` at least so for each index of the first axis."""
        if value.dtype.size != 4 or not math.prod(value.shape):
            raise NotOnlyKernels("an array is empty, or has to be converted")
        place = self._stored(value)
        if (part := place.part).flags.c_contiguous:
            return View(place.buffer, place.start, part.size)
        if in_runs and part[0, ...].flags.c_contiguous:
            return View(
                place.buffer, place.start, part[0, ...].size, len(part), part.strides[0] // 4
            )
        return self._view(self._copied(value), in_runs)

    def _in_new_buffer(self, shape: Shape, dtype: mx.Dtype) -> Value:
        sizes, whole = self._recording.sizes, np.empty(shape, np.int32)
        sizes.append(whole.size)
        return Value(shape, dtype, Place(len(sizes) - 1, whole, whole))


def _long_axes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]

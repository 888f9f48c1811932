"""MLX's elementwise operations and reductions as kernels of ours, so that they can be replayed.

A `Value` is not computed until it has to be stored. One kernel then does all that it is made of.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from .kernel import Kernel
from .source import MAX_BUFFERS

Words = NDArray[np.int32]
Rearrange = Callable[[Words], Words]

TYPES = {mx.float32: "float", mx.int32: "int", mx.bool_: "bool"}  # a bool is stored as an int
MOST_STATEMENTS = 1000
# In each round of a reduction, an item combines about so many elements.
COMBINED_AT_ONCE = 32

_FUNCTIONS = {
    **{
        name: name.lower()
        for name in ["Exp", "Expm1", "Log1p", "Sin", "Cos", "Tanh", "Erf", "Floor", "Ceil"]
    },
    "Round": "rint",
    "Power": "pow",
    "ArcTan2": "atan2",
}
_SIGNS = {
    "Add": "+",
    "Subtract": "-",
    "Multiply": "*",
    "Less": "<",
    "LessEqual": "<=",
    "Greater": ">",
    "GreaterEqual": ">=",
    "NotEqual": "!=",
    "LogicalAnd": "&&",
    "LogicalOr": "||",
}
# By MLX's name of an operation, and then its arguments.
_FORMS: dict[tuple[Any, ...], str] = {
    **{(name,): f"{{0}} {sign} {{1}}" for name, sign in _SIGNS.items()},
    **{("BitwiseBinary", k): f"{{0}} {sign} {{1}}" for k, sign in enumerate("&|^")},
    ("Equal", False): "{0} == {1}",
    ("LogicalNot",): "!{0}",
    ("Negative",): "-{0}",
    ("Square",): "{0} * {0}",
    ("Abs",): "{0} <= 0 ? 0 - {0} : {0}",
    ("Sign",): "({0} > 0) - ({0} < 0)",
    ("Maximum",): "larger({0}, {1})",
    ("Minimum",): "smaller({0}, {1})",
    ("Select",): "{0} ? {1} : {2}",
    **{("AsType", dtype): "{0}" for dtype in TYPES},
}
_FLOAT_FORMS: dict[tuple[Any, ...], str] = {
    **{(name,): f"MATH({function})({{all}})" for name, function in _FUNCTIONS.items()},
    **{("Log", k): f"MATH({name})({{0}})" for k, name in enumerate(["log2", "log10", "log"])},
    ("Divide",): "{0} / {1}",
    ("Sqrt", False): "MATH(sqrt)({0})",
    ("Sqrt", True): "1.f / MATH(sqrt)({0})",
}
# By MLX's number for the kind of reduction.
REDUCTIONS = ["LogicalAnd", "LogicalOr", "Add", "Multiply", "Minimum", "Maximum"]


class NotOnlyKernels(Exception):
    """The function has an operation that only MLX itself can compute."""


class Place(NamedTuple):
    """The arrays are never touched: NumPy works out where in its buffer each view lies."""

    buffer: int
    whole: Words
    part: Words

    @property
    def start(self) -> int:
        return (self.part.ctypes.data - self.whole.ctypes.data) // 4


@dataclass(eq=False)
class Value:
    """An array of a recording. What it is follows from the first optional field that is set."""

    shape: tuple[int, ...]
    dtype: mx.Dtype
    place: Place | None = None
    number: float | None = None  # in every element
    rearrange: Rearrange | None = None  # which makes it a view of its one operand
    form: str = ""  # of its operands, which have its shape
    operands: Sequence["Value"] = ()


class Launch(NamedTuple):
    kernel: Kernel
    items: int
    buffers: list[int]  # the inputs
    scalars: list[int | float]


def form_of(name: str, arguments: Sequence[Any], dtype: mx.Dtype) -> str:
    """Of an elementwise operation whose result has this type."""
    forms = _FORMS | _FLOAT_FORMS if dtype == mx.float32 else _FORMS
    key = name, *(each for each in arguments if not isinstance(each, list))
    if dtype not in TYPES or len(key) <= len(arguments) or key not in forms:
        raise NotOnlyKernels(name)
    return forms[key]


def launch_for(value: Value, dtype: mx.Dtype, length: int = 1, reduction: str = "Add") -> Launch:
    """It stores the value, or does one round of a reduction of each `length` elements in a row."""
    if not 0 < (size := math.prod(value.shape)) < 2**31:
        raise NotOnlyKernels("an array is empty, or too large")
    parts = 1 if length <= 2 * COMBINED_AT_ONCE else -(-length // COMBINED_AT_ONCE)
    writer = _Writer(value.shape)
    writer.lines.append(f"const RESULT value = {writer.name_of(value, ())};")
    if len(writer.buffers) + 2 > MAX_BUFFERS:
        raise NotOnlyKernels("an expression reads too many arrays")
    parameters = [f"IN({kind}) a{n}" for n, kind in enumerate(writer.buffers.values())]
    parameters.append(f"OUT({_stored_type(dtype)}) out")
    parameters += [f"{type(s).__name__} s{n}" for n, s in enumerate(writer.scalars)]
    combined = _FORMS[reduction,].format("total", "value")
    kernel = _kernel(TYPES[dtype], combined, ", ".join(parameters), "\n".join(writer.lines))
    scalars = [*writer.scalars, length, parts]
    return Launch(kernel, size // length * parts, list(writer.buffers), scalars)


class _Writer:
    """The statements for one element. Sizes and constants are scalars, so they compile nothing."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.lines: list[str] = []
        self.scalars: list[int | float] = []
        self.buffers: dict[int, str] = {}  # with their types
        self._names: dict[tuple[Value, tuple[Rearrange, ...]], str] = {}
        self._axes = [axis for axis, size in enumerate(shape) if size > 1]
        for axis in reversed(self._axes):
            size = self._scalar(shape[axis])
            self.lines.append(f"const int i{axis} = rest % {size}; rest /= {size};")

    def name_of(self, value: Value, views: tuple[Rearrange, ...]) -> str:
        """Of the element of `value`, after it has been rearranged by each of `views` in turn."""
        if value.dtype not in TYPES:
            raise NotOnlyKernels(f"an array is of {value.dtype}")
        views = views if math.prod(value.shape) > 1 else ()
        if value.place is None and value.rearrange:
            return self.name_of(value.operands[0], (value.rearrange, *views))
        if (value, views) not in self._names:
            text, name = self._text(value, views), f"v{len(self._names)}"
            self.lines.append(f"const {TYPES[value.dtype]} {name} = {text};")
            self._names[value, views] = name
            if len(self.lines) > MOST_STATEMENTS:
                raise NotOnlyKernels("an expression is too long")
        return self._names[value, views]

    def _text(self, value: Value, views: tuple[Rearrange, ...]) -> str:
        if place := value.place:
            place = place._replace(part=functools.reduce(lambda a, f: f(a), views, place.part))
            self.buffers.setdefault(place.buffer, _stored_type(value.dtype))
            axes = self._axes if place.part.size > 1 else []
            strides = {axis: place.part.strides[axis] // 4 for axis in axes}
            steps = [f" + i{axis} * {self._scalar(n)}" for axis, n in strides.items() if n]
            index = self._scalar(place.start) + "".join(steps)
            return f"a{list(self.buffers).index(place.buffer)}[{index}]"
        if value.number is not None:
            return self._scalar((float if value.dtype == mx.float32 else int)(value.number))
        if not value.form:
            raise NotOnlyKernels("an argument's elements are not words")
        names = [self.name_of(operand, views) for operand in value.operands]
        return value.form.format(*names, all=", ".join(names))

    def _scalar(self, number: int | float) -> str:
        self.scalars.append(number)
        return f"s{len(self.scalars) - 1}"


def _stored_type(dtype: mx.Dtype) -> str:
    return "float" if dtype == mx.float32 else "int"


@functools.cache
def _kernel(result: str, combined: str, parameters: str, statements: str) -> Kernel:
    return Kernel(
        Path(__file__).with_suffix(".h"),
        defines={"RESULT": result, "COMBINED": f"({combined})"},
        fragments={"parameters": f"{parameters},", "statements": statements},
    )

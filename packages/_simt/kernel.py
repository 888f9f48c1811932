"""A kernel that is called with MLX arrays on whichever device is the default."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import mlx.core as mx

from . import cuda, host, metal, source
from .device import Backend, backend
from .dialect import shared
from .route import RECORDER
from .transforms import evaluate, in_transform, placeholder, refusing

Shape = tuple[int, ...]

# Metal gives a shorter input another address space, and an empty one no buffer at all.
MIN_ELEMENTS = 8
DTYPES = {"float": mx.float32, "int": mx.int32}


class Launcher(Protocol):
    def __call__(
        self,
        count: int,
        inputs: list[mx.array],
        shapes: list[Shape],
        dtypes: list[mx.Dtype],
        scalars: list[int | float],
    ) -> list[mx.array]: ...


class Launch(NamedTuple):
    source: source.Source
    count: int  # type: ignore[assignment]
    inputs: list[mx.array]
    shapes: list[Shape]
    scalars: list[int | float]


# If set, it gives the outputs of the next launch in any package, which is not made: see merge.py.
TAKER: ContextVar[Callable[[Launch], list[mx.array]] | None] = shared(
    "taker", lambda: ContextVar("taker", default=None)
)
_VMAPPABLE = shared("vmappable", lambda: ContextVar("vmappable", default=False))
_NO_VALUE = placeholder()


@contextlib.contextmanager
def vmappable() -> Iterator[None]:
    """Within this, `mx.vmap` can go through kernels, in one launch each on a GPU.

    It is one switch for all packages of the same `DIALECT_VERSION`. It is not the default, as it
    adds a node to the graph for each launch.
    """
    token = _VMAPPABLE.set(True)
    try:
        yield
    finally:
        _VMAPPABLE.reset(token)


def is_vmappable() -> bool:
    """Whether the caller is within `vmappable()`."""
    return _VMAPPABLE.get()


def lanes() -> int:
    """The kernels' LANES on the default device: 32 on a GPU, the vector width on a CPU."""
    return host.lanes() if backend() == "host" else 32


def build_together(*kernels: "Kernel") -> None:
    """Compile side by side, for the default device, kernels that are about to be launched.

    It only saves time: a kernel that does not build raises when it is launched.
    """
    target = backend()
    if target == "cuda":
        cuda.options()  # in this thread, which alone talks to MLX
    elif target == "metal":
        return  # MLX compiles a kernel as it runs it
    with ThreadPoolExecutor(host.threads()) as pool:
        if target == "host":
            pool.submit(host.thread_pool)
        # The longest first, so that the cores finish together.
        for kernel in sorted(kernels, key=lambda kernel: -len(kernel.source.text)):
            pool.submit(kernel._launcher, target, False)  # noqa: SLF001


class Kernel:
    """The function marked KERNEL in the file `path`, compiled on first use of each back end.

    `defines` become macros, and `fragments` give the text of named includes. A group or team
    has `scratch` floats of its own; `members` groups form a team, or share a threadgroup. On
    the host, threads take about `grain` items, groups or teams at a time, and sums are quicker
    if those are `even`: in order of place, and each about as long as another. On CUDA, the
    compiler leaves registers for `resident` threadgroups on each multiprocessor, if that is given.

    It takes at most `MAX_BUFFERS - 1` arrays, on every back end. It has no derivative: `mx.grad`
    and `mx.jvp` raise, and so does `mx.vmap` outside `vmappable()`.
    """

    def __init__(
        self,
        path: Path,
        *,
        defines: Mapping[str, int | float | str] = {},
        fragments: Mapping[str, str] = {},
        scratch: int = 0,
        members: int = 4,
        resident: int = 0,
        grain: int | None = None,
        even: bool = False,
    ) -> None:
        self.path, self._even = path, even
        self.source = source.read(path, defines, fragments, scratch, members, resident)
        self._grain = grain or {"Item": 512, "Span": 512, "Group": 16, "Team": 1}[self.source.style]
        self._inputs = [(p.name, DTYPES[p.type]) for p in self.source.inputs]
        self._outputs = [p.name for p in self.source.outputs]
        self._dtypes = [DTYPES[p.type] for p in self.source.outputs]
        self._scalars = [(p.name, float if p.type == "float" else int) for p in self.source.scalars]
        self._refusal = f"the kernel {self.source.function} cannot be differentiated"
        self._launchers: dict[tuple[Backend, bool], Launcher] = {}

    def __call__(self, count: int, /, **arguments: Any) -> list[mx.array]:
        """Run `count` items, groups or teams. Pass an output's shape; outputs return in order."""
        return self.launch(backend(), count, arguments)

    def launch(self, target: Backend, count: int, arguments: Mapping[str, Any]) -> list[mx.array]:
        inputs = [self._input(name, dtype, arguments[name]) for name, dtype in self._inputs]
        shapes = [arguments[name] for name in self._outputs]
        padded = [s if math.prod(s) >= MIN_ELEMENTS else (MIN_ELEMENTS,) for s in shapes]
        scalars = [kind(arguments[name]) for name, kind in self._scalars]
        if taker := TAKER.get():
            TAKER.set(None)
            outputs = taker(Launch(self.source, int(count), inputs, padded, scalars))
        else:
            run = self._vmappable if _VMAPPABLE.get() else self._plain
            outputs = run(target, int(count), inputs, padded, scalars)
        return [
            out if shape is used else out[: math.prod(shape)].reshape(shape)
            for out, shape, used in zip(outputs, shapes, padded, strict=True)
        ]

    def launcher(self) -> Launcher:
        """For the default device, which a recording launches."""
        return self._launcher(backend(), False)

    def _plain(
        self,
        target: Backend,
        count: int,
        inputs: list[mx.array],
        shapes: list[Shape],
        scalars: list[int | float],
    ) -> list[mx.array]:
        def launch(*arrays: mx.array) -> list[mx.array]:
            return self._launcher(target, False)(count, list(arrays), shapes, self._dtypes, scalars)

        if target != "host" or RECORDER.get():  # lazy, and MLX refuses to differentiate or map it
            return launch(*inputs)
        if not in_transform():
            mx.eval(inputs)
            return launch(*inputs)
        evaluate(inputs)
        outputs: Any = refusing(self._refusal, launch)(*inputs)
        return list(outputs)

    def _vmappable(
        self,
        target: Backend,
        count: int,
        inputs: list[mx.array],
        shapes: list[Shape],
        scalars: list[int | float],
    ) -> list[mx.array]:
        def single(*arrays: mx.array) -> list[mx.array]:
            if target == "host":
                try:
                    evaluate(arrays)
                except ValueError:
                    # `mx.vmap` is tracing, and only wants the shapes. If anything else keeps these
                    # outputs, as `mx.compile` would, they raise when they are evaluated.
                    return [
                        mx.broadcast_to(_NO_VALUE.astype(dtype), shape)
                        for shape, dtype in zip(shapes, self._dtypes, strict=True)
                    ]
            return self._plain(target, count, list(arrays), shapes, scalars)

        def stacked(given: Any, axes: Any) -> tuple[list[mx.array], list[int]]:
            pairs = [(given, axes)] if len(inputs) == 1 else list(zip(given, axes, strict=True))
            arrays = [a if axis is None else mx.moveaxis(a, axis, 0) for a, axis in pairs]
            mapped = [axis is not None for _, axis in pairs]
            copies = len(arrays[mapped.index(True)])
            first_axes = [0] * len(shapes)
            if target == "host":
                each = (
                    [a[k, ...] if m else a for a, m in zip(arrays, mapped, strict=True)]
                    for k in range(copies)
                )
                results = [self._plain(target, count, own, shapes, scalars) for own in each]
                return [mx.stack(list(column)) for column in zip(*results, strict=True)], first_axes
            strides = [a.size // copies * m for a, m in zip(arrays, mapped, strict=True)]
            words = [*scalars, *strides, *map(math.prod, shapes)]
            stacks = [(copies, *shape) for shape in shapes]
            launcher = self._launcher(target, True)
            return launcher(count, arrays, stacks, self._dtypes, words), first_axes

        function = refusing(self._refusal, single)
        function.vmap(stacked)
        outputs: Any = function(*inputs)
        return list(outputs)

    def _launcher(self, target: Backend, stacked: bool) -> Launcher:
        if (target, stacked) not in self._launchers:
            self._launchers[target, stacked] = self._build(target, stacked)
        launcher = self._launchers[target, stacked]
        if recorder := RECORDER.get():
            variant = dataclasses.replace(self.source, stacked=stacked)
            return functools.partial(recorder, variant, launcher)
        return launcher

    def _build(self, target: Backend, stacked: bool) -> Launcher:
        if target == "host":
            return host.Launcher(self.source, self._grain, self._even)
        variant = dataclasses.replace(self.source, stacked=stacked)
        return cuda.Launcher(variant) if target == "cuda" else metal.Launcher(variant)

    def _input(self, name: str, dtype: mx.Dtype, array: mx.array) -> mx.array:
        if array.dtype != dtype:
            raise TypeError(f"{self.source.function}: {name} must be {dtype}, not {array.dtype}")
        if array.size >= MIN_ELEMENTS or (array.size == 1 and RECORDER.get()):  # never for Metal
            return array
        return mx.concatenate([array.reshape(-1), mx.zeros(MIN_ELEMENTS - array.size, dtype)])

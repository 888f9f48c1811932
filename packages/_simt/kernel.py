"""A kernel that is called with MLX arrays on whichever device is the default."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

import mlx.core as mx

from . import cuda, host, metal, source
from .device import Backend, backend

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


def lanes() -> int:
    """The kernels' LANES on the default device: 32 on a GPU, the vector width on a CPU."""
    return host.lanes() if backend() == "host" else 32


class Kernel:
    """The function marked KERNEL in the file `path`, compiled on first use of each back end.

    `defines` become macros, and `fragments` give the text of named includes. A group or team
    has `scratch` floats of its own; `members` groups form a team, or share a threadgroup. On
    the host, threads take about `grain` items, groups or teams at a time.
    """

    def __init__(
        self,
        path: Path,
        *,
        defines: Mapping[str, int | float | str] = {},
        fragments: Mapping[str, str] = {},
        scratch: int = 0,
        members: int = 4,
        grain: int | None = None,
    ) -> None:
        self.path = path
        self.source = source.read(path, defines, fragments, scratch, members)
        self._grain = grain or {"Item": 512, "Span": 512, "Group": 16, "Team": 1}[self.source.style]
        self._inputs = [(p.name, DTYPES[p.type]) for p in self.source.inputs]
        self._outputs = [p.name for p in self.source.outputs]
        self._dtypes = [DTYPES[p.type] for p in self.source.outputs]
        self._scalars = [(p.name, float if p.type == "float" else int) for p in self.source.scalars]
        self._launchers: dict[Backend, Launcher] = {}

    def __call__(self, count: int, /, **arguments: Any) -> list[mx.array]:
        """Run `count` items, groups or teams. Pass an output's shape; outputs return in order."""
        return self.launch(backend(), count, arguments)

    def launch(self, target: Backend, count: int, arguments: Mapping[str, Any]) -> list[mx.array]:
        if target not in self._launchers:
            self._launchers[target] = self._build(target)
        inputs = [self._input(name, dtype, arguments[name]) for name, dtype in self._inputs]
        shapes = [arguments[name] for name in self._outputs]
        padded = [s if math.prod(s) >= MIN_ELEMENTS else (MIN_ELEMENTS,) for s in shapes]
        scalars = [kind(arguments[name]) for name, kind in self._scalars]
        outputs = self._launchers[target](int(count), inputs, padded, self._dtypes, scalars)
        return [
            out if shape is used else out[: math.prod(shape)].reshape(shape)
            for out, shape, used in zip(outputs, shapes, padded, strict=True)
        ]

    def _build(self, target: Backend) -> Launcher:
        builders: dict[Backend, Callable[[], Launcher]] = {
            "host": lambda: host.Launcher(self.source, self._grain),
            "cuda": lambda: cuda.Launcher(self.source),
            "metal": lambda: metal.Launcher(self.source),
        }
        return builders[target]()

    def _input(self, name: str, dtype: mx.Dtype, array: mx.array) -> mx.array:
        if array.dtype != dtype:
            raise TypeError(f"{self.source.function}: {name} must be {dtype}, not {array.dtype}")
        if array.size >= MIN_ELEMENTS:
            return array
        return mx.concatenate([array.reshape(-1), mx.zeros(MIN_ELEMENTS - array.size, dtype)])

"""A function as the launches that it makes, and the buffers that those read and write."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mlx.core as mx

from .source import Source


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

    arguments: int  # how many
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

"""Runs the launches of a recording on the CPU, in one call of the thread pool.

Arguments are read where they lie. All that the kernels write is in an arena, in places that are
used again while they are still in the cache, and the results are copied out of it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from . import host
from .arena import ALIGNMENT
from .launches import Recording, Result, View


class Arena:
    """The memory of all graphs of the main thread, which run in turn."""

    def __init__(self) -> None:
        self.words = np.empty(0, np.int32)

    def reserve(self, words: int) -> None:
        if words > self.words.size:
            whole = np.empty(words + ALIGNMENT, np.int32)
            self.words = whole[-whole.ctypes.data // 4 % ALIGNMENT :]


class Graph:
    def __init__(self, recording: Recording, results: Sequence[Result], arena: Arena) -> None:
        self._results, self._arena = results, arena
        self._starts, words = _lay_out(recording)
        arena.reserve(words)
        views = [
            view
            for call in recording.calls
            for view in (*call.inputs, *(View(buffer, 0, 0) for buffer in call.outputs))
        ]
        self._read = sorted({view.buffer for view in views} - set(self._starts))
        # Each array lies so many bytes into one of those that are read, or else the arena.
        numbers = {buffer: k for k, buffer in enumerate(self._read)}
        self._within = np.array([numbers.get(view.buffer, -1) for view in views])
        self._offsets = 4 * np.array([self._starts.get(v.buffer, 0) + v.start for v in views])

        rows, sums, self._scalars = [], [], b""
        for call in recording.calls:
            sizes = list(map(math.prod, call.shapes))
            arguments = call.launcher.arguments(call.count, sizes, call.scalars)
            rows.append([*arguments.leading, len(self._scalars) // 4])
            sums += arguments.sums
            self._scalars += arguments.scalars
        self._count = len(rows)
        self._launches, self._sums = (np.array(a, np.int64).tobytes() for a in (rows, sums))

    def __call__(self, given: Sequence[mx.array]) -> list[mx.array]:
        """From the recording's arguments and constants, its results."""
        mx.eval(given)
        arrays = host.in_rows([*(given[k] for k in self._read), self._arena.words])
        addresses = np.array(list(map(host.address_of, arrays)))[self._within] + self._offsets
        host.thread_pool().launch_all(
            self._count, self._launches, addresses.tobytes(), self._sums, self._scalars
        )
        return [self._copied(result, given) for result in self._results]

    def _copied(self, result: Result, given: Sequence[mx.array]) -> mx.array:
        buffer, start, length, runs, stride = result.view
        if buffer in self._starts:
            words = self._arena.words[self._starts[buffer] :]
        else:
            words = np.ravel(given[buffer]).view(np.int32)
        values = np.ndarray((runs, length), _TYPES[result.dtype], words, 4 * start, (4 * stride, 4))
        return mx.array(values.reshape(result.shape))


_TYPES = {mx.float32: np.float32, mx.int32: np.int32, mx.uint32: np.uint32}


def _lay_out(recording: Recording) -> tuple[dict[int, int], int]:
    """The start in the arena of each buffer that a kernel writes, and the words of the arena."""
    last_call = recording.last_calls()
    starts: dict[int, int] = {}
    unused: dict[int, list[int]] = defaultdict(list)  # starts, by size
    words = 0
    for n, call in enumerate(recording.calls):
        for buffer in call.outputs:
            if waiting := unused[recording.sizes[buffer]]:
                starts[buffer] = waiting.pop()
            else:
                starts[buffer] = words
                words += -(-recording.sizes[buffer] // ALIGNMENT) * ALIGNMENT
        for buffer in call.buffers:
            if buffer in starts and last_call[buffer] == n:
                unused[recording.sizes[buffer]].append(starts[buffer])
    return starts, words

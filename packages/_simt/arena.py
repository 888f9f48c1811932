"""Gives each buffer of a recording a place in one array, and says what must wait for what."""

from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import gpu
from .launches import Call, Recording, Result, View

ALIGNMENT = 64  # words
# A place is used again after so many calls, so that it can be zeroed while those run.
REST = 6
PIECE = 2048  # the most words that one threadgroup copies


class Task(NamedTuple):
    """A call, with where each of its arrays starts; or else zeros, from a start to an end."""

    call: Call | None
    places: list[int]
    after: list[int]  # the numbers of earlier tasks


class Layout(NamedTuple):
    """A row of pieces has an array's number, a start in it and in the arena, and a length."""

    words: int
    tasks: list[Task]
    read: list[int]  # the arguments and constants that are copied in
    pieces_in: NDArray[np.int32]
    pieces_out: NDArray[np.int32]
    changing_pieces: int  # so many come in from arguments, and the rest from constants


def lay_out(recording: Recording) -> Layout:
    calls, sizes = recording.calls, [-(-n // ALIGNMENT) * ALIGNMENT for n in recording.sizes]
    results = [each.view for each in recording.results if isinstance(each, Result)]
    last_call = recording.last_calls()
    read = sorted(set(last_call) - {buffer for call in calls for buffer in call.outputs})
    starts = dict(zip(read, np.cumsum([0, *(sizes[b] for b in read)]).tolist(), strict=False))
    words = sum(sizes[buffer] for buffer in read)

    tasks: list[Task] = []
    earlier: list[set[int]] = []  # all that each task waits for, directly or not
    users: dict[int, list[int]] = defaultdict(list)  # of each buffer, and its writer first
    unused: dict[int, deque[int]] = defaultdict(deque)  # buffers, by size
    call_of: dict[int, int] = {}  # by task

    def add(call: Call | None, places: list[int], after: list[int]) -> int:
        implied = set[int]().union(*(earlier[k] for k in after))
        tasks.append(Task(call, places, sorted(set(after) - implied)))
        earlier.append(implied | set(after))
        return len(tasks) - 1

    for n, call in enumerate(calls):
        after = [users[view.buffer][0] for view in call.inputs if view.buffer not in read]
        # The call after which its zeros are written. One that runs beside it would hold it up.
        cue = min(n - REST, max((call_of[k] for k in after), default=0) - REST // 2)
        is_zeroed = gpu.init_value(call.source) is not None
        for buffer in call.outputs:
            waiting, before = unused[sizes[buffer]], []
            if waiting and last_call[waiting[0]] <= (cue if is_zeroed else n - REST):
                starts[buffer], before = starts[waiting[0]], users[waiting.popleft()]
            else:
                starts[buffer], words = words, words + sizes[buffer]
            if is_zeroed:
                # Not long before, so that the zeros are still in the cache when they are added to.
                before = before + (users[calls[cue].outputs[0]][:1] if cue >= 0 else [])
                before = [add(None, [starts[buffer], starts[buffer] + sizes[buffer]], before)]
            after += before
        places = [starts[view.buffer] + view.start for view in call.inputs]
        number = add(call, places + [starts[buffer] for buffer in call.outputs], after)
        call_of[number] = n
        for buffer in sorted(call.buffers - set(read)):
            users[buffer].append(number)
            if last_call[buffer] == n:
                unused[sizes[buffer]].append(buffer)

    given = [View(buffer, 0, recording.sizes[buffer]) for buffer in read]
    pieces_in, arguments = _pieces(given, starts), sum(b < recording.arguments for b in read)
    changing = int((pieces_in[:, 0] < arguments).sum())
    return Layout(words, tasks, read, pieces_in, _pieces(results, starts), changing)


def on_longest_path(tasks: list[Task]) -> list[bool]:
    """Whether each is in a chain of as many launches as there are in any."""
    before, behind = [0] * len(tasks), [0] * len(tasks)
    for k, task in enumerate(tasks):
        before[k] = max((before[n] for n in task.after), default=0) + (task.call is not None)
    for k, task in reversed(list(enumerate(tasks))):
        for n in task.after:
            behind[n] = max(behind[n], behind[k] + (task.call is not None))
    longest = max(before)
    return [a + b == longest for a, b in zip(before, behind, strict=True)]


def _pieces(views: list[View], starts: dict[int, int]) -> NDArray[np.int32]:
    tables = []
    for number, view in enumerate(views):
        run, within = np.meshgrid(np.arange(view.runs), np.arange(0, view.length, PIECE))
        in_arena = starts[view.buffer] + view.start + run * view.stride + within
        lengths = np.minimum(view.length - within, PIECE)
        columns = np.full_like(run, number), run * view.length + within, in_arena, lengths
        tables.append(np.stack(columns, axis=-1).reshape(-1, 4))
    return np.concatenate(tables).astype(np.int32)

"""Records a function's launches once, and then repeats them at almost no cost to the host.

MLX builds and walks its graph anew at each call of a compiled function, which takes about 14 us a
launch. That is longer than most kernels run in a system of under 50,000 atoms. On the CPU, where
launches are eager, Python takes several times that, and all cores but one wait for it.
"""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten

from . import cuda_graph, host_graph
from .arena import lay_out
from .device import backend, to_device, to_host
from .launches import Recording, Result
from .operations import NotOnlyKernels
from .recording import record
from .route import Comparison, Route, disagreement
from .transforms import is_compiling

# On the CPU, so many calls with the same shapes come before a recording, which costs about what
# it would have saved in them. The results are the same, bit for bit.
EAGER_CALLS = 2

Replay = Callable[[list[mx.array]], Any]
Filler = Callable[[Iterator[mx.array]], Any]
_ARENAS: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()  # by stream


def can_replay() -> bool:
    """Whether the default device has graphs of our own, and this thread may use them."""
    # Events of a whole context would disturb what MLX captures for another thread's work.
    if threading.current_thread() is not threading.main_thread() or not is_compiling():
        return False
    return backend() == "host" or (backend() == "cuda" and cuda_graph.available())


def replayed(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `mx.compile(function)`, except that a call may send its work to the device at once.

    On CUDA and the CPU, a function that only launches kernels and takes views becomes a graph of
    our own. On CUDA so does one that also has operations which operations.py knows. The CPU leaves
    any other as it is, so that a replay changes no bit.
    """
    on_host = backend() == "host"
    compiled = function if on_host else mx.compile(function)
    replay = replayed_or_none(function, EAGER_CALLS * on_host, computes=not on_host)

    def call(*arguments: Any) -> Any:
        results = replay(*arguments) if can_replay() else None
        return compiled(*arguments) if results is None else results

    return call


def replayed_or_none(
    function: Callable[..., Any], skipped: int = 0, computes: bool = True
) -> Callable[..., Any]:
    """For where `can_replay()`. If `function` cannot be recorded, calls give None.

    So do the first `skipped` calls with each set of shapes. Unless it `computes`, it can have no
    operation of MLX's but views.
    """
    may_compute = _OPERATIONS.use_kernels if computes else lambda: False
    known: dict[Hashable, Replay | None] = {}
    calls: Counter[Hashable] = Counter()

    def call(*arguments: Any) -> Any:
        leaves: Any = tree_flatten(arguments)
        stream = str(mx.default_stream(mx.default_device()))
        arrays = [leaf for _, leaf in leaves if isinstance(leaf, mx.array)]
        key = (
            stream,
            *((k, v.shape, v.dtype) if isinstance(v, mx.array) else (k, v) for k, v in leaves),
        )
        if key not in known:
            calls[key] += 1
            if calls[key] <= skipped:
                return None
            known[key] = _replay_of(function, arguments, arrays, stream, may_compute)
        replay = known[key]
        return replay(arrays) if replay else None

    return call


def _replay_of(
    function: Callable[..., Any],
    arguments: Any,
    arrays: list[mx.array],
    stream: str,
    may_compute: Callable[[], bool],
) -> Replay | None:
    fill_results: list[Filler] = []

    def of_arrays(*given: mx.array) -> list[mx.array]:
        found: list[mx.array] = []
        returned = function(*fill_arguments(iter(given)))
        fill_results.append(_filler(returned, found))
        return found

    fill_arguments = _filler(arguments, [])
    try:
        recording = record(of_arrays, arrays, may_compute)
    except NotOnlyKernels:
        return None
    results = [each for each in recording.results if isinstance(each, Result)]
    if not (recording.calls and results):
        return None
    graph = (_on_host if backend() == "host" else _on_cuda)(recording, results, stream)
    if graph is None:
        return None

    def replay(given: list[mx.array]) -> Any:
        given = given + recording.constants
        new = iter(graph(given))
        found = [given[each] if isinstance(each, int) else next(new) for each in recording.results]
        return fill_results[0](iter(found))

    return replay


def _compare_operations() -> Comparison:
    def function(a: mx.array) -> list[mx.array]:
        x, y = a[:, :3], a[::-1, 3:]
        smooth = mx.exp(x) * mx.log(y) - mx.sqrt(x) / y + mx.expm1(-y) * x**y
        return [mx.where(x < y, mx.maximum(smooth, 0.1), smooth).sum(axis=0)]

    values = np.random.default_rng(0).uniform(0.5, 2, (50, 4)).astype(np.float32)
    given, stream = [to_device(values)], str(mx.default_stream(mx.default_device()))
    replay = _replay_of(function, given, given, stream, lambda: True)
    found = to_host(replay(given)[0]) if replay else np.zeros(0)
    with mx.stream(mx.cpu):
        return {"replayed operations": (disagreement(found, function(mx.array(values))[0]), 1e-5)}


_OPERATIONS = Route("mlx-md", _compare_operations)


def _on_host(recording: Recording, results: list[Result], stream: str) -> Replay | None:
    arena = _ARENAS.get(stream) or _ARENAS.setdefault(stream, host_graph.Arena())
    return host_graph.Graph(recording, results, arena)


def _on_cuda(recording: Recording, results: list[Result], stream: str) -> Replay | None:
    layout = lay_out(recording)
    if max(len(layout.read), len(results)) > cuda_graph.MOST_ARRAYS or layout.words >= 1 << 30:
        return None
    arena = _ARENAS.get(stream) or _ARENAS.setdefault(stream, cuda_graph.Arena())
    return cuda_graph.Graph(layout, results, arena)


def _filler(tree: Any, taken: list[mx.array]) -> Filler:
    """A function that makes a tree like this one from other arrays. Its own are added to `taken`.

    With `tree_map` in its place, a replay of a small system costs the host a tenth more.
    """
    if isinstance(tree, mx.array):
        taken.append(tree)
        return next
    if isinstance(tree, dict):
        by_key = {key: _filler(branch, taken) for key, branch in tree.items()}
        return lambda arrays: {key: fill(arrays) for key, fill in by_key.items()}
    if isinstance(tree, list | tuple):
        branches = [_filler(branch, taken) for branch in tree]
        make = getattr(tree, "_make", type(tree))  # a named tuple has `_make`
        return lambda arrays: make([fill(arrays) for fill in branches])
    return lambda _: tree

"""Records a function's launches once, and then repeats them at almost no cost to the host.

MLX builds and walks its graph anew at each call of a compiled function, which takes about 14 us a
launch. That is longer than most kernels run in a system of under 50,000 atoms. On the CPU, where
launches are eager, Python takes several times that, and all cores but one wait for it.
"""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten, tree_map

from . import cuda_graph, host_graph
from .arena import lay_out
from .device import backend
from .recording import NotOnlyKernels, Recording, Result, record
from .transforms import is_compiling

# On the CPU, so many calls with the same shapes come before a recording, which costs about what
# it would have saved in them. The results are the same, bit for bit.
EAGER_CALLS = 2

Replay = Callable[[list[mx.array]], Any]
_ARENAS: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()  # by stream


def replayed(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `mx.compile(function)`, except that a call may send its work to the device at once.

    On CUDA and the CPU, a function that only launches kernels and takes views becomes a graph of
    our own. On the CPU any other is left as it is.
    """
    on_host = backend() == "host"
    compiled = function if on_host else mx.compile(function)
    if not (on_host or (backend() == "cuda" and cuda_graph.available())):
        return compiled
    known: dict[Hashable, Replay | None] = {}
    calls: Counter[Hashable] = Counter()

    def call(*arguments: Any) -> Any:
        # Events of a whole context would disturb what MLX captures for another thread's work.
        if threading.current_thread() is not threading.main_thread() or not is_compiling():
            return compiled(*arguments)
        leaves: Any = tree_flatten(arguments)
        stream = str(mx.default_stream(mx.default_device()))
        arrays = [leaf for _, leaf in leaves if isinstance(leaf, mx.array)]
        key = (
            stream,
            *((k, v.shape, v.dtype) if isinstance(v, mx.array) else (k, v) for k, v in leaves),
        )
        if key not in known:
            calls[key] += 1
            if on_host and calls[key] <= EAGER_CALLS:
                return function(*arguments)
            known[key] = _replay_of(function, arguments, arrays, stream)
        replay = known[key]
        return replay(arrays) if replay else compiled(*arguments)

    return call


def _replay_of(
    function: Callable[..., Any], arguments: Any, arrays: list[mx.array], stream: str
) -> Replay | None:
    shape_of_results = []

    def of_arrays(*given: mx.array) -> list[mx.array]:
        found: list[mx.array] = []
        shape_of_results.append(_without_arrays(function(*_filled(hollow, given)), found))
        return found

    hollow = _without_arrays(arguments, [])
    try:
        recording = record(of_arrays, arrays)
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
        return _filled(shape_of_results[0], found)

    return replay


def _on_host(recording: Recording, results: list[Result], stream: str) -> Replay | None:
    arena = _ARENAS.get(stream) or _ARENAS.setdefault(stream, host_graph.Arena())
    return host_graph.Graph(recording, results, arena)


def _on_cuda(recording: Recording, results: list[Result], stream: str) -> Replay | None:
    layout = lay_out(recording)
    if max(len(layout.read), len(results)) > cuda_graph.MOST_ARRAYS or layout.words >= 1 << 30:
        return None
    arena = _ARENAS.get(stream) or _ARENAS.setdefault(stream, cuda_graph.Arena())
    return cuda_graph.Graph(layout, results, arena)


def _without_arrays(tree: Any, taken: list[mx.array]) -> Any:
    """With `...` in place of each array, which is added to `taken`."""

    def take(leaf: Any) -> Any:
        if not isinstance(leaf, mx.array):
            return leaf
        taken.append(leaf)
        return ...

    return tree_map(take, tree)


def _filled(hollow: Any, arrays: Any) -> Any:
    each = iter(arrays)
    return tree_map(lambda leaf: next(each) if leaf is ... else leaf, hollow)

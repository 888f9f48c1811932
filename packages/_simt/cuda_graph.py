"""Runs the tasks of a layout as a CUDA graph, in order with MLX's own work.

MLX tells neither its stream nor where its arrays are. So the graph works in an arena, which is an
array whose address a kernel has reported. One of MLX's launches copies the inputs in, and another
the results out. Events of the whole context put the graph between those, and the host never waits.
"""

import ctypes
import functools
import hashlib
import weakref
from collections.abc import Sequence
from ctypes import addressof, byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

import mlx.core as mx
import numpy as np

from . import cuda, gpu
from .arena import Layout, Task, on_longest_path
from .device import STAGING_WORDS, to_device, to_host
from .launches import Call, Result

THREADS = 256
ARRAYS_AT_A_TIME = 16  # so that few kernels for copying are compiled
MOST_ARRAYS = 496  # a kernel's parameters may take 4 kB
NARROW = 4096  # threads
MOST_SPARE = 1 << 22  # words, by which an arena is larger than it has to be
_NON_BLOCKING, _NO_TIMING = 1, 2
_PRIORITY, _USE_PRIORITIES = 8, c_uint64(8)
_URGENT = (c_int * 16)(-1)  # as the value of an attribute; the default priority is 0

_LOCATE = """extern "C" __global__ void NAME(const int* unused, int* arena, int** address) {
  *address = arena;
}"""
_COPY = """extern "C" __global__ void NAME(int* arena, const int4* pieces, {parameters}) {{
  const int4 piece = pieces[blockIdx.x];
  int* array = nullptr;
  switch (piece.x) {{ {cases} }}
  const int* __restrict__ from = {source};
  int* __restrict__ to = {target};
#pragma unroll 8
  for (int k = threadIdx.x; k < piece.w; k += {threads}) to[k] = from[k];
}}"""


class _KernelNode(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("parameters", c_void_p),
        ("others", c_void_p * 3),
    )


class _MemsetNode(ctypes.Structure):
    _fields_ = (
        ("address", c_uint64),
        ("pitch", c_size_t),
        ("value", c_uint),
        ("element_bytes", c_uint),
        ("width", c_size_t),
        ("height", c_size_t),
    )


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def available() -> bool:
    """Drivers have events of a whole context from CUDA 12.5 on."""
    return hasattr(_driver(), "cuCtxWaitEvent")


def _call(name: str, *arguments: Any) -> None:
    if code := getattr(_driver(), name)(*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(code, byref(text))
        raise RuntimeError(f"{name} failed: {(text.value or b'').decode()}")


def _made(name: str, *arguments: Any) -> c_void_p:
    handle = c_void_p()
    _call(name, byref(handle), *arguments)
    return handle


def _destroy_with(owner: object, name: str, handle: c_void_p) -> "weakref.finalize[Any, Any]":
    """The driver first lets pending work finish."""
    finalizer = weakref.finalize(owner, getattr(_driver(), name), handle)
    finalizer.atexit = False
    return finalizer


class Arena:
    """The memory of all graphs on one of MLX's streams, which run in turn."""

    def __init__(self) -> None:
        self.array, self.address = mx.array([]), 0
        self.holder: object = None  # the graph whose constants are in it
        self._is_ahead = False  # a graph was launched that MLX does not wait for
        self.reserve(1 << 20)
        self.context = _made("cuCtxGetCurrent")  # MLX has just made its own the current one
        self._stream = _made("cuStreamCreate", _NON_BLOCKING)
        self._event = _made("cuEventCreate", _NO_TIMING)
        _destroy_with(self, "cuStreamDestroy_v2", self._stream)
        _destroy_with(self, "cuEventDestroy_v2", self._event)

    def reserve(self, words: int) -> None:
        """It may move, and then waits for the device."""
        if words > self.array.size:
            self.catch_up()
            mx.synchronize()  # so that the old and the new are not held at once
            self.array, self.address, self.holder = mx.array([]), 0, None
            mx.clear_cache()  # of buffers that the host has touched; see device.py
            shapes = [(words + min(words // 4, MOST_SPARE),), (2 * STAGING_WORDS,)]
            array, address = _launch(_LOCATE, [mx.array(0)], shapes, [mx.int32] * 2, 1)
            self.array, self.address = array, int(to_host(address[:2]).view(np.uint64)[0])

    def run(self, graph: c_void_p) -> None:
        """After all that has been sent to the device, and before all that will be."""
        _call("cuCtxRecordEvent", self.context, self._event)
        _call("cuStreamWaitEvent", self._stream, self._event, 0)
        self._is_ahead = True
        _call("cuGraphLaunch", graph, self._stream)
        self.catch_up()

    def catch_up(self) -> None:
        """Also called before the arena is used, as Ctrl-C can cut `run` short."""
        if self._is_ahead:
            _call("cuEventRecord", self._event, self._stream)
            _call("cuCtxWaitEvent", self.context, self._event)
            self._is_ahead = False


class Graph:
    def __init__(self, layout: Layout, results: Sequence[Result], arena: Arena) -> None:
        self._layout, self._arena = layout, arena
        self._results, spare = len(results), -len(results) % ARRAYS_AT_A_TIME
        self._shapes = [result.shape for result in results] + [(8,)] * spare
        self._dtypes = [result.dtype for result in results] + [mx.int32] * spare
        self._read = layout.read + layout.read[:1] * (-len(layout.read) % ARRAYS_AT_A_TIME)
        self._pieces = to_device(layout.pieces_in, np.int32), to_device(layout.pieces_out, np.int32)
        self._texts = copying(len(self._read), True), copying(len(self._shapes), False)
        self._executable, self._address = c_void_p(), 0
        self._destroy: Any = lambda: None
        self._key = object()

    def __call__(self, given: Sequence[mx.array]) -> list[mx.array]:
        """From the recording's arguments and constants, its results, which are on their way."""
        arena, (inwards, outwards), (pieces_in, pieces_out) = self._arena, self._texts, self._pieces
        arena.catch_up()
        arena.reserve(self._layout.words)
        changing = self._layout.changing_pieces if arena.holder is self._key else len(pieces_in)
        arena.holder = None
        inputs = [arena.array, pieces_in, *(given[k] for k in self._read)]
        send: Any = mx.async_eval
        send(_launch(inwards, inputs, [(8,)], [mx.int32], changing))
        arena.holder = self._key
        if self._address != arena.address:
            self._instantiate()
        arena.run(self._executable)
        inputs = [arena.array, pieces_out]
        results = _launch(outwards, inputs, self._shapes, self._dtypes, len(pieces_out))
        send(results)
        return results[: self._results]

    def _instantiate(self) -> None:
        graph, nodes = _made("cuGraphCreate", 0), list[c_void_p]()
        try:
            tasks = self._layout.tasks
            for task, is_urgent in zip(tasks, on_longest_path(tasks), strict=True):
                after = (c_void_p * len(task.after))(*(nodes[k] for k in task.after))
                nodes.append(self._node(task, graph, after, c_size_t(len(after))))
                if task.call and (is_urgent or _is_narrow(task.call)):
                    _call("cuGraphKernelNodeSetAttribute", nodes[-1], _PRIORITY, _URGENT)
            executable = _made("cuGraphInstantiateWithFlags", graph, _USE_PRIORITIES)
        finally:
            _call("cuGraphDestroy", graph)
        self._destroy()
        self._executable, self._address = executable, self._arena.address
        self._destroy = _destroy_with(self, "cuGraphExecDestroy", executable)

    def _node(self, task: Task, *place: Any) -> c_void_p:
        addresses, call = [self._arena.address + 4 * start for start in task.places], task.call
        if call is None:
            zeros = _MemsetNode(addresses[0], 0, 0, 4, task.places[1] - task.places[0], 1)
            return _made("cuGraphAddMemsetNode", *place, byref(zeros), self._arena.context)
        values = [
            *map(c_uint64, addresses),
            *map(c_int, gpu.scalar_words(call.count, call.scalars)),
        ]
        pointers = (c_void_p * len(values))(*map(addressof, values))
        (x, y, _), block = gpu.threads(call.source, call.count, call.shapes)
        function = _function(self._arena.context.value, call.launcher.name, call.launcher.binary)
        node = _KernelNode(function, (x // block[0], y, 1), block, 0, addressof(pointers))
        return _made("cuGraphAddKernelNode_v2", *place, byref(node))


def _is_narrow(call: Call) -> bool:
    """Such a launch takes long for its size, and holds up no other. So it should start early."""
    (threads, copies, _), _ = gpu.threads(call.source, call.count, call.shapes)
    # A team may need a whole multiprocessor, which many small groups would never leave.
    return threads * copies <= NARROW or call.source.style == "Team"


@functools.cache
def _function(_context: int, name: str, binary: bytes) -> c_void_p:
    return _made("cuModuleGetFunction", _made("cuModuleLoadData", binary), name.encode())


def copying(arrays: int, inwards: bool) -> str:
    """A kernel between so many arrays and the arena. MLX needs it to have an output."""
    names, ends = [f"a{k}" for k in range(arrays)], ["array + piece.y", "arena + piece.z"]
    return _COPY.format(
        parameters=", ".join(f"int* {name}" for name in names + ["unused"] * inwards),
        cases=" ".join(f"case {k}: array = {name}; break;" for k, name in enumerate(names)),
        source=ends[not inwards],
        target=ends[inwards],
        threads=THREADS,
    )


@functools.cache
def _built(text: str) -> tuple[str, bytes]:
    name = f"arena_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    return name, cuda.binary("arena", text.replace("NAME", name))


def _launch(
    text: str,
    inputs: list[mx.array],
    shapes: Sequence[tuple[int, ...]],
    dtypes: Sequence[mx.Dtype],
    groups: int,
) -> list[mx.array]:
    name, binary = _built(text)
    return mx.fast.precompiled_cuda_kernel(
        name=name,
        compiled_source=binary,
        inputs=inputs,
        output_shapes=shapes,
        output_dtypes=dtypes,
        scalars=[],
        grid=(groups * THREADS, 1, 1),
        threadgroup=(THREADS, 1, 1),
        ensure_row_contiguous=True,
    )

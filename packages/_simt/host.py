"""Kernels on the CPU: compiled by the system's C++ compiler, and run eagerly on a thread pool."""

import ctypes
import functools
import io
import math
import mmap
import operator
import os
import platform
import shlex
import struct
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import mlx.core as mx
import numpy as np

from .cache import cached
from .dialect import shared
from .source import PRELUDE, BuildError, Source, prelude

# Each thread keeps a private copy of every SUM output, so more threads stop paying.
MAX_THREADS = 16
# A launch that takes this many words of memory first makes sure that they are there.
LARGE_WORDS = 1 << 20
# The byte that small outputs hold until a kernel writes them. Tests set it to 0xFF, which is
# NaN, and then large ones hold it too.
fresh_byte = 0
# Of g++. The first moves arithmetic past a branch, and spills all that was loaded for it.
# The others take up to a third of its time, and gain nothing in a kernel.
_UNWANTED_PASSES = """tree-sink thread-jumps gcse rerun-cse-after-loop cse-follow-jumps tree-pta
    tree-vrp tree-dominator-opts"""
_PRECOMPILING = threading.Lock()
_first_byte: Any = ctypes.c_char.from_buffer


@functools.cache
def threads() -> int:
    """OMP_NUM_THREADS, or else the cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    return max(1, min(int(asked or cores or 1), MAX_THREADS))


@functools.cache
def lanes() -> int:
    macros = _compiler()[1]
    return 16 if "__AVX512DQ__" in macros else 8 if "__AVX2__" in macros else 4


def _after_prelude(source: Source) -> str:
    arrays = source.inputs + source.outputs
    arguments = {p.name: f"({p.type}*)simt_arrays[{k}]" for k, p in enumerate(arrays)}
    arguments |= {
        p.name: f"((const {p.type}*)simt_scalars)[{k}]" for k, p in enumerate(source.scalars)
    }
    stride = "LANES" if source.style == "Span" else "1"
    return (
        f"{source.body}\n"
        'extern "C" void run(int begin, int end, void* const* simt_arrays, '
        "const void* simt_scalars) {\n"
        f"  alignas(64) float simt_scratch[{source.scratch} + 1];\n"
        f"  for (int index = begin; index < end; index += {stride})\n"
        f"    {source.call('index', 'simt::lane_numbers()', '0', arguments)}\n"
        "}\n"
    )


def address_of(array: Any) -> int:
    """Of the first byte of a contiguous array that has been evaluated."""
    return ctypes.addressof(_first_byte(array))


def in_rows(arrays: Sequence[Any]) -> list[Any]:
    """The evaluated arrays, with a contiguous copy in place of any that is not."""
    return [a if memoryview(a).c_contiguous else np.array(a, order="C") for a in arrays]


class Arguments(NamedTuple):
    """Those of the thread pool's `launch`, but for the arrays."""

    leading: tuple[int, ...]
    sums: list[int]
    scalars: bytes


class Launcher:
    def __init__(self, source: Source, grain: int, even: bool = False) -> None:
        self._library = _load(source.function, _after_prelude(source), prelude("host.h"))
        self._run = cast(int, ctypes.cast(self._library.run, ctypes.c_void_p).value)
        self._function, self._even = source.function, even
        self._grain = -(-grain // 32) * 32 if source.style == "Span" else grain
        self._summed = [p.role != "OUT" for p in source.outputs]
        self._inputs = len(source.inputs)
        self._addresses = struct.Struct(f"{len(source.inputs) + len(source.outputs)}q")
        self._scalars = struct.Struct("".join(p.type[0] for p in source.scalars))
        # On one thread, atomic operations come in a fixed order.
        self._threads = 1 if source.having("ATOMIC") else threads()
        self._copies = 0  # the most words that the pool has held for this kernel

    def __call__(
        self,
        count: int,
        inputs: list[mx.array],
        shapes: list[tuple[int, ...]],
        dtypes: list[mx.Dtype],
        scalars: list[int | float],
    ) -> list[mx.array]:
        """Run now. The inputs must have been evaluated."""
        arrays, sizes = in_rows(inputs), list(map(math.prod, shapes))
        launch = self.arguments(count, sizes, scalars)
        outputs = list(map(_fresh, shapes, dtypes))
        thread_pool().launch(
            *launch.leading,
            self._addresses.pack(*map(address_of, arrays + outputs)),
            self._addresses.pack(*launch.sums),
            launch.scalars,
        )
        return outputs

    def arguments(self, count: int, sizes: list[int], scalars: list[int | float]) -> Arguments:
        """`sizes` are the words of each output. Raises a MemoryError if they would not fit."""
        sums = list(map(operator.mul, sizes, self._summed))
        if sum(sizes) * (1 + self._threads) >= LARGE_WORDS:
            self._check_memory(sizes, sum(sums), min(self._threads + 1, count // self._grain))
        arrays = self._inputs + len(sizes)
        leading = self._run, count, self._grain, self._even, self._threads, arrays
        return Arguments(leading, [0] * self._inputs + sums, self._scalars.pack(*scalars))

    def _check_memory(self, sizes: list[int], sums: int, slices: int) -> None:
        """Raise where MLX would crash, or the thread pool abort, for want of memory.

        The sizes are in words. The pool keeps its copies of the sums, so they count only once.
        """
        outputs, is_shared = sum(sizes), min(slices, self._threads) > 1
        copies = sums * slices if is_shared and sums * slices > self._copies else 0
        if outputs + copies < LARGE_WORDS:
            return
        try:
            for size in sizes:
                _template(size.bit_length(), 0)
            np.empty(outputs + copies, np.int32)
        except MemoryError:
            raise MemoryError(
                f"not enough memory for the kernel {self._function}, which needs another "
                f"{4e-9 * (outputs + copies):.2f} GB"
            ) from None
        self._copies = max(self._copies, copies)


class _Unwritten(io.BytesIO):
    """A .npy file whose values are never delivered, as MLX cannot otherwise leave an array empty.

    Fresh pages cost more than most kernels. These are asked to be huge, as NumPy's are, and are
    first touched by the kernel's own threads.
    """

    def __init__(self, shape: tuple[int, ...], dtype: mx.Dtype) -> None:
        super().__init__()
        kind = "<f4" if dtype == mx.float32 else "<i4"
        header = {"descr": kind, "fortran_order": False, "shape": tuple(map(int, shape))}
        np.lib.format.write_array_header_1_0(self, header)
        self.seek(0)

    def readinto(self, buffer: Any) -> int:
        if len(buffer) < LARGE_WORDS:
            return super().readinto(buffer)
        if sys.platform == "linux":
            page = ctypes.c_void_p(address_of(buffer) & -mmap.PAGESIZE)
            ctypes.CDLL(None).madvise(page, ctypes.c_size_t(len(buffer)), mmap.MADV_HUGEPAGE)
        return len(buffer)


def _fresh(shape: tuple[int, ...], dtype: mx.Dtype) -> mx.array:
    """A new array that nothing else refers to. A copy is quicker than waiting for `mx.zeros`."""
    if not fresh_byte and math.prod(shape) >= LARGE_WORDS:
        return cast(mx.array, mx.load(_Unwritten(shape, dtype), "npy", stream=mx.cpu))
    return mx.array(_filled(shape, dtype, fresh_byte))


@functools.lru_cache(maxsize=256)
def _filled(shape: tuple[int, ...], dtype: mx.Dtype, byte: int) -> Any:
    size = math.prod(shape)
    template = _template(size.bit_length(), byte)[:size].reshape(shape)
    return template.view(np.float32) if dtype == mx.float32 else template


@functools.cache
def _template(bits: int, byte: int) -> Any:
    words = np.zeros(1 << bits, np.int32)  # never written, so it takes no memory
    if byte:
        words.view(np.uint8).fill(byte)
    return words


@functools.cache
def thread_pool() -> Any:
    """With a pool for each package, idle threads of one would spin on the cores of the next."""
    return shared("pool", _load_pool)


def _load_pool() -> Any:
    pool = _load("pool", (PRELUDE / "pool.cpp").read_text())
    pool.launch.argtypes = [ctypes.c_void_p, *[ctypes.c_int] * 5, *[ctypes.c_char_p] * 3]
    pool.launch_all.argtypes = [ctypes.c_int, *[ctypes.c_char_p] * 4]
    pool.launch.restype = pool.launch_all.restype = None
    return pool


def _load(name: str, text: str, head: str = "") -> ctypes.CDLL:
    """The library that is built from `head`, which many have in common, and then `text`."""
    command, macros = _compiler()

    def build(out: Path) -> None:
        header = out.with_name("prelude.h")
        header.write_text(head)
        # On x86, reading <immintrin.h> takes as long as building most kernels. g++ takes a
        # precompiled header from beside the one named. clang's may not outlive a system update.
        if head and "__SSE2__" in macros and "__clang__" not in macros:
            with _PRECOMPILING:
                header.with_suffix(".h.gch").symlink_to(_precompiled(tuple(command), macros, head))
        _run([*command, "-include", str(header), "-shared", "-o", str(out), "-"], text)

    return ctypes.CDLL(str(cached(name, f"{command} {macros} {head} {text}", build)))


@functools.cache
def _precompiled(command: tuple[str, ...], macros: str, head: str) -> Path:
    """If this is deleted while the process runs, g++ reads the header itself."""

    def build(out: Path) -> None:
        header = out.with_name("prelude.h")
        header.write_text(head)
        _run([*command, "-x", "c++-header", "-c", "-o", str(out), str(header)], "")

    return cached("prelude", f"{command} {macros} {head}", build).absolute()


@functools.cache
def _compiler() -> tuple[list[str], str]:
    """The command, and its predefined macros, which tell its version and the processor."""
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    command = shlex.split(os.environ.get("CXX", "c++"))
    command += ["-std=c++17", "-O2", native, "-ffp-contract=fast", "-fno-math-errno"]
    command += ["-fno-strict-aliasing", "-fwrapv", *shlex.split(os.environ.get("CXXFLAGS", ""))]
    command += ["-fPIC", "-pthread", "-x", "c++"]
    macros = "\n".join(sorted(_run([*command, "-dM", "-E", "-"], "").splitlines()))
    unwanted = [] if "__clang__" in macros else _UNWANTED_PASSES.split()
    return command + [f"-fno-{name}" for name in unwanted], macros


def _run(command: list[str], text: str) -> str:
    try:
        # In a group of its own, the compiler outlives a Ctrl-C that its caller only takes note of.
        return subprocess.run(
            command, input=text, text=True, capture_output=True, check=True, process_group=0
        ).stdout
    except FileNotFoundError as error:
        raise BuildError(
            f"no C++ compiler '{command[0]}': install one, or name it in CXX"
        ) from error
    except subprocess.CalledProcessError as error:
        raise BuildError(f"{command[0]} failed:\n{error.stderr}") from error

"""Run the exact Metal source of the kernels on a machine without Metal.

    with emulated_metal(reverse=False) as ran:
        mlx_pme.self_check()

Within the block all four packages take the back end to be Metal, except under `mx.stream(mx.cpu)`.
The source that MLX generates for each launch is compiled by clang and run by metal/emulator.
docs/kernels.md says what that finds, and what it cannot.
"""

import contextlib
import copy
import ctypes
import functools
import math
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import mlx.core as mx
import numpy as np
import pytest

import gpu_sources
import metal_check

FOLDER = Path(__file__).parent / "metal" / "emulator"
MAX_THREADS = 1024
AVAILABLE = (sys.platform, platform.machine()) == ("linux", "x86_64") and bool(metal_check.CLANG)
NEEDS = f"the Metal emulator runs on x86-64 Linux, and {metal_check.NEEDS_CLANG}"
needs_emulator = pytest.mark.skipif(not AVAILABLE, reason=NEEDS)

_INPUT, _DEVICE, _THREADGROUP = range(3)
_NUMPY = {mx.float32: np.float32, mx.int32: np.int32}
# Words kept free on both sides of a buffer, so that an overrun does not land in the next one.
_GUARD = 1 << 14
# An output of this name is a kernel's working memory, where idle lanes may leave anything.
_DISCARDED = "work"
_MEMORY = re.compile(r"threadgroup float4 simt_memory\[(\d+)\];")
_OPTIONS = ["-x", "c++", "-std=c++14", "-shared", "-fPIC", "-fno-plt", "-nostdlib", "-fwrapv"]
_KERNEL_OPTIONS = [
    *("-O1", "-march=native", "-w", "-fno-math-errno", "-fno-strict-aliasing", "-fno-builtin"),
    *("-fconvergent-functions", "-fsanitize-coverage=func,trace-loads,trace-stores"),
    "-fvisibility-inlines-hidden",
]


class KernelFault(AssertionError):
    """A kernel did something that Metal leaves undefined."""


@contextlib.contextmanager
def emulated_metal(reverse=False):
    """Yields the `Source` of each kernel that has run. `reverse` turns the order of all threads.

    Kernels are used without their self-check, so no plain route can take over. `mx.compile` does
    nothing, as an emulated launch is eager.
    """
    ran, devices, real_stream = set(), [mx.Device(mx.gpu)], mx.stream

    @contextlib.contextmanager
    def stream(device):
        devices.append(mx.Device(mx.gpu if device == mx.gpu else mx.cpu))
        try:
            yield
        finally:
            devices.pop()

    def emulating(call):
        def launch(launcher, *arguments):
            launcher = copy.copy(launcher)
            launcher._kernel = functools.partial(
                _launch, launcher._kernel, launcher._source, reverse, ran
            )
            return call(launcher, *arguments)

        return launch

    with real_stream(mx.cpu), pytest.MonkeyPatch.context() as patch:
        patch.setattr(mx, "stream", stream)
        patch.setattr(mx, "default_device", lambda: devices[-1])  # MLX itself is not fooled
        patch.setattr(mx, "compile", lambda function, *_, **__: function)
        if costs := sys.modules.get("mlx_md.engine.costs"):
            patch.setattr(costs, "MEASURING", set())  # the emulator's times say nothing
        for simt in gpu_sources.launchers():
            patch.setattr(simt.device, "_GPU", "metal")
            patch.setattr(simt.Route, "use_kernels", lambda _: True)
            patch.setattr(simt.metal.Launcher, "__call__", emulating(simt.metal.Launcher.__call__))
        yield ran


class _Buffer(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_long),
        ("written", ctypes.c_int),
    )


class _Launch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("buffers", "x", "y", "threads", "reverse", "spoil")),
        *((name, ctypes.c_char * 256) for name in ("fault", "race")),
    )


class _Compiled(NamedTuple):
    library: ctypes.CDLL
    threadgroup_words: int


_compiled = {}


def _launch(kernel, source, reverse, ran, inputs, **options):
    """Stands in for a call of `kernel`, which `mx.fast.metal_kernel` made from `source`."""
    name, threads, grid = source.function, options["threadgroup"][0], options["grid"]
    shapes, dtypes = options["output_shapes"], options["output_dtypes"]
    _require_within(name, len(inputs) + len(shapes), metal_check.MAX_BUFFERS, "buffers")
    _require_within(name, threads, MAX_THREADS, "threads in a threadgroup")
    assert grid[0] % threads == threads % 32 == 0, "only whole groups are emulated"
    try:
        mx.eval(inputs)
    except ValueError:  # `mx.vmap` is tracing, and only wants the shapes
        return list(map(mx.zeros, shapes, dtypes))

    key = (source, *(array.size < 8 for array in inputs))  # MLX gives a short input another type
    if key not in _compiled:
        blanks = [mx.zeros(array.shape, array.dtype) for array in inputs]
        (text,) = metal_check.generated_sources(lambda *a: kernel(inputs=a, **options), *blanks)
        _compiled[key] = _compile(name, text)
    library, scratch_words = _compiled[key]
    given = [_guarded(a.size, np.array(a).reshape(-1).view(np.int32)) for a in inputs]
    names = [*(p.name for p in source.inputs), "the scalars"]
    names += [*(p.name for p in source.outputs), "the scratch"]
    spaces = [_INPUT] * len(inputs) + [_DEVICE] * len(shapes) + [_THREADGROUP]

    def run(spoil):
        unwritten = -1 if options["init_value"] is None else 0  # as a float, -1 is NaN
        results = [_guarded(math.prod(shape), unwritten) for shape in shapes]
        arrays = [*given, *results, _guarded(scratch_words, -1)]
        buffers = (_Buffer * len(arrays))()
        for k, array in enumerate(arrays):
            buffers[k] = names[k].encode(), array.ctypes.data, array.nbytes, spaces[k]
        launch = _Launch(len(arrays), grid[0] // threads, grid[1], threads, reverse, spoil)
        _runtime().run_launch(ctypes.byref(launch), library.emulated_kernel, buffers)
        return results, launch.fault.decode(), launch.race.decode()

    results, fault, race = run(spoil=False)
    if race and not fault:
        again, fault, _ = run(spoil=True)
        changed = [
            f"element {(a != b).argmax()} of {output.name}"
            for output, a, b in zip(source.outputs, results, again, strict=True)
            if (a != b).any() and output.name != _DISCARDED
        ]
        if changed and not fault:
            fault = f"a race decides {' and '.join(changed)}"
    if fault:
        raise KernelFault(f"the kernel {name}: {fault}" + f". Its first race: {race}" * bool(race))
    ran.add(source)
    return [
        mx.array(words.view(_NUMPY[dtype]).reshape(shape))
        for words, shape, dtype in zip(results, shapes, dtypes, strict=True)
    ]


def _require_within(name, asked, limit, what):
    if asked > limit:
        raise ValueError(f"the kernel {name} has {asked} {what}, and Metal allows {limit}")


def _guarded(words, values):
    inner = np.empty(words + 2 * _GUARD, np.int32)[_GUARD:-_GUARD]
    inner[:] = values
    return inner


def _compile(name, text):
    threadgroup_bytes = 16 * int(_MEMORY.search(text)[1])
    limit = metal_check.MAX_THREADGROUP_BYTES
    _require_within(name, threadgroup_bytes, limit, "bytes of threadgroup memory")
    _, function, parameters = metal_check.SIGNATURE.search(text).groups()
    arguments = []
    for declared, attribute in re.findall(r"(.*) \w+ \[\[(.*)\]\]", parameters):
        index = re.fullmatch(r"buffer\((\d+)\)", attribute)
        arguments.append(f"({declared})buffers[{index[1]}]" if index else attribute)
    shared = "auto simt_memory = (threadgroup float4*)(long)emulator::threadgroup_memory();"
    program = f"""#include "library.h"
{_MEMORY.sub(shared, text)}
static void run(void* const* buffers, uint3 thread_position_in_threadgroup,
                uint3 threadgroup_position_in_grid) {{
  {function}({", ".join(arguments)});
}}
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _end[];
extern "C" const emulator::Kernel emulated_kernel = {{run, __ehdr_start, _end}};
"""
    _runtime()  # first, as the kernel calls it
    return _Compiled(ctypes.CDLL(_build(name, program, _KERNEL_OPTIONS)), threadgroup_bytes // 4)


@functools.cache
def _runtime():
    path = _build(
        "runtime", '#include "runtime.cpp"', ["-O2", "-Wall", "-Werror", "-Wl,-Bsymbolic"]
    )
    return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)


def _build(name, program, options):
    command = [metal_check.CLANG, *_OPTIONS, *options]

    def build(out):
        words = [*command, f"-I{FOLDER}", "-o", out, "-"]
        run = subprocess.run(words, input=program, text=True, capture_output=True)
        assert run.returncode == 0, f"{name} does not build for the emulator:\n{run.stderr}"

    cached = gpu_sources.launchers()[0].cache.cached
    return cached(f"emulated_{name}", f"{command} {_toolchain()} {program}", build)


@functools.cache
def _toolchain():
    """All that a build depends on, apart from its options and the kernel."""
    command = [metal_check.CLANG, "-march=native", "-dM", "-E", "-"]
    macros = subprocess.check_output(command, input="", text=True)
    return "\n".join([macros, *(path.read_text() for path in sorted(FOLDER.iterdir()))])

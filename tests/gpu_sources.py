"""Repeat a recorded launch as far as its Metal and CUDA source, and hand that to a compiler."""

import ctypes
import functools
import importlib
import importlib.util
import inspect
import json
import os
import re
import subprocess
import sysconfig
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import mlx.core as mx

import metal_check

PACKAGES = ["mlx_constraints", "mlx_md", "mlx_neighbor", "mlx_pme"]
# The compiler that builds the kernels on a user's GPU. It needs none to run.
_INSTALLED = Path(sysconfig.get_path("platlib"), "nvidia/cu13/lib/libnvrtc.so.13")
NVRTC = os.environ.get("CUDA_CHECK_NVRTC") or (str(_INSTALLED) if _INSTALLED.exists() else None)
NEEDS_NVRTC = "needs NVRTC, from the package nvidia-cuda-nvrtc or named in CUDA_CHECK_NVRTC"


class Launch(NamedTuple):
    simt: ModuleType
    kernel: object
    count: int
    inputs: dict  # name: (shape, dtype)
    others: dict
    stacked: bool = False  # under mx.vmap


def launchers():
    """Each package's copy of `_simt`. A library is also tested where it is the only one here."""
    installed = filter(importlib.util.find_spec, PACKAGES)
    return [importlib.import_module(f"{package}._simt") for package in installed]


def kernel_files():
    """The name of the kernel in each file of the four packages that holds one, outside `_simt`."""
    folders = [Path(simt.__file__).parents[1] for simt in launchers()]
    return {
        path: name
        for folder in folders
        for path in folder.rglob("*.h")
        if "_simt" not in path.parts
        for name in re.findall(r"^KERNEL (\w+)", path.read_text(), re.M)
    }


def recording(simt, launches, run=None):
    """`Kernel.launch`, noting one launch of each variant with each pattern of short inputs.

    The launch itself is left to `run`, if that is given.
    """
    run = run or simt.Kernel.launch

    def launch(kernel, target, count, arguments):
        arrays = {k: v for k, v in arguments.items() if isinstance(v, mx.array)}
        stacked = simt.is_vmappable()
        key = (
            kernel.source,
            stacked,
            *(min(a.size, simt.kernel.MIN_ELEMENTS) for a in arrays.values()),
        )
        if key not in launches:
            inputs = {k: (a.shape, a.dtype) for k, a in arrays.items()}
            others = {k: v for k, v in arguments.items() if k not in arrays}
            launches[key] = Launch(simt, kernel, count, inputs, others, stacked)
        return run(kernel, target, count, arguments)

    launch.__wrapped__ = simt.Kernel.launch
    return launch


def metal_problems(launches):
    return [
        f"{launch.kernel.path.name}: Metal: {problem}"
        for launch in launches
        for problem in _once(launch.simt, metal_check.check, _metal_source(launch))
    ]


def cuda_problems(launches, syntax_only=False):
    """With `syntax_only`, which is ten times as quick, no machine code is made."""
    options = ["--fdevice-syntax-only"] if syntax_only else []
    return [
        f"{kernel.path.name}: CUDA: {problem}"
        for simt, kernel, *_, stacked in launches
        for text in [simt.cuda.translation_unit(replace(kernel.source, stacked=stacked))]
        for problem in _once(simt, _compile_cuda, text, *simt.cuda.OPTIONS, *options)
    ]


def _metal_source(launch):
    unrecorded = inspect.unwrap(launch.simt.Kernel.launch)

    def on_metal(*arrays):
        inputs = dict(zip(launch.inputs, arrays, strict=True))
        return unrecorded(launch.kernel, "metal", launch.count, inputs | launch.others)

    def stacked(*arrays):
        with launch.simt.vmappable():
            return mx.vmap(on_metal)(*arrays)

    copies = (2,) * launch.stacked
    arrays = [mx.zeros((*copies, *shape), dtype) for shape, dtype in launch.inputs.values()]
    (source,) = metal_check.generated_sources(stacked if copies else on_metal, *arrays)
    return source


def _compile_cuda(source, *options):
    simt, options = launchers()[0], [*options, "--gpu-architecture=sm_90"]
    try:
        simt.cuda._compile(_nvrtc(), source, options, Path(os.devnull))
    except simt.BuildError as error:
        return [str(error)]
    return []


@functools.cache
def _nvrtc():
    for part in Path(NVRTC).parent.glob("libnvrtc-builtins.so.*"):  # which it loads by name
        ctypes.CDLL(part)
    return ctypes.CDLL(NVRTC)


def _once(simt, check, *arguments):
    """`check(*arguments)`, kept in the kernel cache so that no other worker or run repeats it.

    Sources that differ only in the values of computed constants share a verdict.
    """
    texts = (re.sub(r"\d\.\d{9}e[-+]\d+f", "1.f", text) for text in arguments)
    key = "\n".join([_checkers(), check.__name__, *texts])
    path = simt.cache.cached(
        "check", key, lambda out: out.write_text(json.dumps(check(*arguments)))
    )
    return json.loads(path.read_text())


@functools.cache
def _checkers():
    """All that a verdict depends on, apart from the source."""
    files = [Path(__file__), Path(metal_check.__file__), *sorted(metal_check.INCLUDE.rglob("*"))]
    versions = []
    if metal_check.CLANG:
        versions.append(subprocess.check_output([metal_check.CLANG, "--version"], text=True))
    if NVRTC:
        major, minor = ctypes.c_int(), ctypes.c_int()
        _nvrtc().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        versions.append(f"NVRTC {major.value}.{minor.value}")
    return "\n".join([mx.__version__, *versions, *(f.read_text() for f in files if f.is_file())])

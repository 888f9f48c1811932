"""Repeat a recorded launch as far as its Metal and CUDA source, and hand that to a compiler."""

import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import metal_check
import mlx.core as mx


class Launch(NamedTuple):
    simt: ModuleType
    kernel: object
    count: int
    inputs: dict  # name: (shape, dtype)
    others: dict


def recording(simt, launches):
    """`Kernel.launch`, noting one launch of each variant with each pattern of short inputs."""
    original = simt.Kernel.launch

    def launch(kernel, target, count, arguments):
        if target != "metal" or mx.metal.is_available():
            arrays = {k: v for k, v in arguments.items() if isinstance(v, mx.array)}
            key = (kernel.source.text, *(min(a.size, 8) for a in arrays.values()))
            if key not in launches:
                inputs = {k: (a.shape, a.dtype) for k, a in arrays.items()}
                others = {k: v for k, v in arguments.items() if k not in arrays}
                launches[key] = Launch(simt, kernel, count, inputs, others)
        return original(kernel, target, count, arguments)

    return launch


def problems(launch):
    def on_metal(*arrays):
        inputs = dict(zip(launch.inputs, arrays, strict=True))
        return launch.kernel.launch("metal", launch.count, inputs | launch.others)

    arrays = [mx.zeros(shape, dtype) for shape, dtype in launch.inputs.values()]
    (metal,) = metal_check.generated_sources(on_metal, *arrays)
    cuda = launch.simt.cuda.translation_unit(launch.kernel.source)
    found = [*_metal_problems(metal), *_cuda_problems(cuda, *launch.simt.cuda.OPTIONS)]
    return [f"{launch.kernel.path.name}: {problem}" for problem in found]


@functools.cache
def _metal_problems(source):
    return [f"Metal: {problem}" for problem in metal_check.check(source)]


@functools.cache
def _cuda_problems(source, *options):
    if shutil.which("nvcc") is None:
        return []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cu")
        path.write_text(source)
        command = ["nvcc", *options, "-arch=sm_90", "-cubin", "-o", os.devnull, path]
        run = subprocess.run(command, text=True, capture_output=True)
    return [f"CUDA: {run.stderr}"] if run.returncode else []

"""The time of each kernel in a step: python tools/profile_stages.py WORKLOAD [--cells FOLDER]

It records the launches of some steps, then repeats each on its own. The product has no hooks for
this, so it pays nothing. In a real step on a GPU, independent kernels overlap.
"""

import importlib
import os
import time
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

os.environ["MLX_USE_CUDA_GRAPHS"] = "0"  # in a graph, the repeats would overlap each other

import mlx.core as mx
import typer

import workloads
from mlx_md.engine.checks import merging

STEPS, REPEATS = 120, 10


def main(name: str, cells: Path = Path(".benchmarks")) -> None:
    """Time each kernel of a workload, whose cell tools/benchmark.py has prepared."""
    if name not in workloads.WORKLOADS:
        raise typer.BadParameter(f"the workloads are {', '.join(workloads.WORKLOADS)}")
    merging.MOST_ATOMS = 0  # each stage has a launch of its own, as in a replay
    simulation = workloads.simulation_of(name, *workloads.load(name, cells))
    simulation.run(260)
    counts: Counter[str] = Counter()
    seconds: Counter[str] = Counter()

    def timing(launch: Any) -> Any:
        def timed_launch(kernel: Any, target: str, count: int, arguments: dict[str, Any]) -> Any:
            mx.eval([a for a in arguments.values() if isinstance(a, mx.array)])
            repeats = 1 if target == "host" else REPEATS
            start = time.perf_counter()
            outputs = [launch(kernel, target, count, arguments) for _ in range(repeats)]
            if target != "host":
                start = time.perf_counter()
                mx.eval(outputs)
            seconds[kernel.source.function] += (time.perf_counter() - start) / repeats
            counts[kernel.source.function] += 1
            return outputs[0]

        return timed_launch

    for package in "mlx_constraints", "mlx_md", "mlx_neighbor", "mlx_pme":
        kernel = importlib.import_module(f"{package}._simt").Kernel
        mock.patch.object(kernel, "launch", timing(kernel.launch)).start()
    mx.disable_compile()
    start = time.perf_counter()
    simulation.run(STEPS)
    wall = time.perf_counter() - start

    print(f"{name} on {simulation.device}: {dict(simulation.statistics())}")
    print(f"{'kernel':20}{'launches/step':>14}{'us/launch':>12}{'us/step':>10}")
    for stage, total in seconds.most_common():
        each, per_step = 1e6 * total / counts[stage], 1e6 * total / STEPS
        print(f"{stage:20}{counts[stage] / STEPS:14.2f}{each:12.1f}{per_step:10.1f}")
    if mx.default_device() == mx.cpu:
        print(f"{'outside kernels':46}{1e6 * (wall - seconds.total()) / STEPS:10.1f}")


if __name__ == "__main__":
    typer.run(main)

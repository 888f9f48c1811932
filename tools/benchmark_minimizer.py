"""Minimizes each reference case with mlx-md and with OpenMM, both with their default settings.

    python tools/benchmark_minimizer.py FOLDER [CASE...] [--cpu]

The exit status is 0 if mlx-md reaches its tolerance, or 98% of OpenMM's drop in energy, on each
case with and without heavy hydrogens, in no more time than OpenMM takes to finish.
"""

import argparse
import math
import sys
from pathlib import Path
from time import perf_counter

import mlx.core as mx
import numpy as np
import openmm

import mlx_md
from mlx_md.files import Input
from validation.inputs import read_case

SHARE = 0.98


def simulation_of(system: mlx_md.System, positions: np.ndarray) -> mlx_md.Simulation:
    return mlx_md.Simulation(system, mlx_md.Verlet(0.001), positions)


def theirs(given: Input, platform: str) -> tuple[float, float]:
    """The energy at OpenMM's minimum, as mlx-md computes it, and the seconds taken to get there."""
    context = openmm.Context(
        given.openmm_system, openmm.VerletIntegrator(0.001), openmm.Platform.getPlatform(platform)
    )
    context.setPositions(given.positions)
    openmm.LocalEnergyMinimizer.minimize(context, maxIterations=1)  # compiles its kernels
    context.setPositions(given.positions)
    began = perf_counter()
    openmm.LocalEnergyMinimizer.minimize(context)
    seconds = perf_counter() - began
    positions = context.getState(positions=True).getPositions(asNumpy=True)
    return simulation_of(given.system, positions).potential_energy(), seconds


def ours(
    system: mlx_md.System, positions: np.ndarray, goal: float
) -> tuple[mlx_md.Minimization, float, float]:
    """The result, the seconds that it took, and those until the tolerance or `goal` was reached."""
    simulation_of(system, positions).minimize(max_iterations=12)  # compiles our kernels
    simulation, reached = simulation_of(system, positions), [math.inf]

    def note(so_far: mlx_md.Minimization) -> None:
        if so_far.converged or so_far.energy <= goal:
            reached.append(perf_counter() - began)

    began = perf_counter()
    result = simulation.minimize(report=note)
    return result, perf_counter() - began, min(reached)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with a folder and a case.json for each case")
    parser.add_argument("cases", nargs="*", help="by default, all")
    parser.add_argument("--cpu", action="store_true", help="even if there is a GPU")
    arguments = parser.parse_args()
    if arguments.cpu:
        mx.set_default_device(mx.cpu)
    on_gpu = "OpenCL" if mx.metal.is_available() else "CUDA"
    platform = "CPU" if mx.default_device() == mx.cpu else on_gpu
    names = arguments.cases or sorted(p.parent.name for p in arguments.folder.glob("*/case.json"))

    print("| Case | H mass | Iterations | RMS force | Drop | To 98% (s) | All (s) | OpenMM (s) |")
    passed = True
    for name in names:
        given = read_case(arguments.folder / name)
        start = simulation_of(given.system, given.positions).potential_energy()
        end, allowed = theirs(given, platform)
        for mass in None, 3.0:
            system = mlx_md.repartition_hydrogen_mass(given.system, mass) if mass else given.system
            result, seconds, needed = ours(system, given.positions, start + SHARE * (end - start))
            drop = (start - result.energy) / (start - end)
            print(
                f"| `{name}` | {mass or 1:g} | {result.iterations} | {result.rms_force:.1f} | "
                f"{drop:.1%} | {needed:.2f} | {seconds:.2f} | {allowed:.2f} |",
                flush=True,
            )
            passed &= needed <= allowed
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

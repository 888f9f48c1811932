"""One engine on one workload, in a process of its own. tools/benchmark.py starts it.

It sets up and warms up, prints a line, and times nothing until it reads the seconds to time. It
uses public names only, as `benchmark.py compare` runs it with another checkout's packages.
"""

import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
import openmm
from openmm import unit

import benchmark_command
import benchmark_gromacs
import mlx_constraints
import mlx_md
import mlx_neighbor
import mlx_pme
import workloads
from workloads import FRICTION, TEMPERATURE, WORKLOADS

LEAST_REBUILDS = 20


class Arm(NamedTuple):
    run: Callable[[int], None]
    counters: Callable[[], dict[str, Any]]
    state: Callable[[], tuple[np.ndarray, np.ndarray]]
    device: str
    replicas: int = 1  # that each step advances


def ours(name: str, system: mlx_md.System, positions: np.ndarray) -> Arm:
    simulation = workloads.simulation_of(name, system, positions)
    if simulation.route != "kernels":
        raise SystemExit("the plain-MLX route took over: run `mlx-md check`")
    if (replicas := WORKLOADS[name].replicas) > 1:
        each = [workloads.simulation_of(name, system, positions, seed=k) for k in range(replicas)]

        def state() -> tuple[np.ndarray, np.ndarray]:
            return np.array([s.positions for s in each]), np.array([s.velocities for s in each])

        return Arm(mlx_md.Ensemble(each).run, dict, state, simulation.device, replicas)
    return Arm(
        simulation.run,
        lambda: dict(simulation.statistics()),
        lambda: (simulation.positions, simulation.velocities),
        simulation.device,
    )


def theirs(
    name: str, system: mlx_md.System, positions: np.ndarray, folder: Path, platform: str
) -> Arm:
    source = workloads.load_openmm(name, folder, system.box)
    for force in source.getForces():
        if isinstance(force, openmm.NonbondedForce) and force.getNonbondedMethod() == force.PME:
            with mx.stream(mx.cpu):
                mesh = mlx_pme.PME.like_openmm(system.box, system.nonbonded.cutoff)
            force.setPMEParameters(mesh.alpha, *mesh.grid)
    context = openmm.Context(source, _integrator(name), openmm.Platform.getPlatformByName(platform))
    return _in_context(context, positions, f"OpenMM {openmm.__version__} {platform}")


def script(name: str, system: mlx_md.System, positions: np.ndarray, folder: Path) -> Arm:
    from mlx_md.openmm import Context

    source = workloads.load_openmm(name, folder, system.box)
    return _in_context(Context(source, _integrator(name)), positions, "mlx_md.openmm")


def _integrator(name: str) -> openmm.Integrator:
    return openmm.LangevinMiddleIntegrator(TEMPERATURE, FRICTION, WORKLOADS[name].timestep)


def _in_context(context: Any, positions: np.ndarray, device: str) -> Arm:
    context.setPositions(positions)
    context.setVelocitiesToTemperature(TEMPERATURE, 1)

    def run(steps: int) -> None:
        context.getIntegrator().step(steps)
        context.getState(energy=True)  # the cheapest way to wait for the device

    def state() -> tuple[np.ndarray, np.ndarray]:
        now = context.getState(positions=True, velocities=True)
        arrays = now.getPositions(asNumpy=True), now.getVelocities(asNumpy=True)
        return tuple(a.value_in_unit_system(unit.md_unit_system) for a in arrays)

    return Arm(run, dict, state, device)


def timed(run: Callable[[int], None], steps: int) -> float:
    start = time.perf_counter()
    run(steps)
    return time.perf_counter() - start


def checks(
    system: mlx_md.System, positions: np.ndarray, velocities: np.ndarray, single: bool
) -> dict[str, Any]:
    """The arrays may have a first axis of replicas."""
    i, j = system.constraint_pairs.T
    lengths = np.linalg.norm(positions[..., i, :] - positions[..., j, :], axis=-1)
    error = float(np.abs(lengths / system.constraint_lengths - 1).max(initial=0))
    freedom = (3 * int((system.masses > 0).sum()) - len(i) - 3) * velocities[..., 0, 0].size
    masses = system.masses[:, None]
    of_center = (masses * velocities).sum(axis=-2, keepdims=True) / masses.sum()
    twice_kinetic = (masses * (velocities - of_center) ** 2).sum()
    temperature = float(twice_kinetic / freedom / mlx_md.system.BOLTZMANN)
    # OpenMM holds positions in float32, which alone puts a bond this far off in a large box.
    extent = np.abs(positions).max() if system.box is None else system.box.max()
    rounding = single * 2 * float(np.spacing(np.float32(extent))) / lengths.min(initial=np.inf)
    return {
        "constraint_error": error,
        "constrained": bool(error < 2e-5 + rounding),  # false for NaN
        "temperature": temperature,
        # In a small system, four standard deviations of the temperature are more than 10 K.
        "allowed_kelvin": max(10, 4 * TEMPERATURE * math.sqrt(2 / freedom)),
    }


def settling_steps(system: mlx_md.System, platform: str) -> int:
    """Enough for our choice of skins and list lifetimes to settle."""
    return 300 if platform == "CPU" else 1200 if system.atoms > 3e5 else 6000


def serve(name: str, folder: Path, platform: str) -> None:
    """Answer a number of steps with the seconds that they took, and "state" with its checks."""
    mx.set_default_device(mx.cpu if platform == "CPU" else mx.gpu)
    system, positions = workloads.load(name, folder)
    arm = ours(name, system, positions)
    arm.run(settling_steps(system, platform))
    mx.clear_cache()  # of the set-up's buffers, as many processes share the device
    packages = mlx_constraints, mlx_md, mlx_neighbor, mlx_pme
    print(json.dumps([package.__file__ for package in packages]), flush=True)
    for request in sys.stdin:
        if request == "state\n":
            state = {"device": arm.device, **arm.counters()}
            print(json.dumps(state | checks(system, *arm.state(), single=False)), flush=True)
        else:
            print(timed(arm.run, int(request)), flush=True)


def main(engine: str, name: str, folder: Path, platform: str) -> None:
    mx.set_default_device(mx.cpu if platform == "CPU" or engine == "openmm" else mx.gpu)
    system, positions = workloads.load(name, folder)
    if engine == "mlx-md":
        arm = ours(name, system, positions)
    elif engine == "script":
        arm = script(name, system, positions, folder)
    else:
        arm = theirs(name, system, positions, folder, platform)
    # Implicit solvent starts far from the thermostat's temperature, and 50 steps do not get there.
    arm.run(settling_steps(system, platform) if engine != "openmm" or system.box is None else 50)
    print("ready", flush=True)
    least = float(sys.stdin.readline())

    trial = 20 if platform == "CPU" or system.atoms > 5e5 else 200 if system.atoms > 100 else 2000
    each = min(timed(arm.run, trial) for _ in range(2)) / trial
    # Whole trials, as a run's reports are at round numbers: each other remainder is compiled anew.
    steps = trial * max(math.ceil(1.15 * least / each / trial), 1)
    mx.reset_peak_memory()
    before, counts, seconds, total = arm.counters(), {}, 0.0, 0
    while seconds <= least or counts.get("rebuilds", LEAST_REBUILDS) < LEAST_REBUILDS:
        seconds, total = seconds + timed(arm.run, steps), total + steps
        counts = {k: v if "_" in k else v - before.get(k, 0) for k, v in arm.counters().items()}
        steps = trial * math.ceil(steps / trial / 4)
    result = {"engine": engine, "workload": name, "atoms": system.atoms, "device": arm.device}
    result |= {"steps": total, "seconds": seconds, **counts}
    result["ms_per_step"] = 1e3 * seconds / total / arm.replicas
    if engine == "mlx-md":
        result["peak_bytes_per_atom"] = mx.get_peak_memory() / system.atoms / arm.replicas
    result |= checks(system, *arm.state(), single=engine == "openmm")
    in_range = abs(result["temperature"] - TEMPERATURE) < result["allowed_kelvin"]
    result["passed"] = result["constrained"] and in_range
    print(json.dumps(result), flush=True)


def gromacs(list_life: int, name: str, folder: Path, platform: str) -> None:
    system, positions = workloads.load(name, folder)
    run = benchmark_gromacs.Run(name, folder, positions, system.box)
    print("ready", flush=True)
    sys.stdin.readline()
    result = {"engine": "gromacs", "workload": name, "atoms": system.atoms}
    print(json.dumps(result | run.timed(platform != "CPU", list_life)), flush=True)


def command(name: str, folder: Path, platform: str) -> None:
    system, positions = workloads.load(name, folder)
    print("ready", flush=True)
    least = float(sys.stdin.readline())
    each = benchmark_command.ms_per_step(name, system, positions, platform == "CPU", least)
    result = {"engine": "command", "workload": name, "atoms": system.atoms, "passed": True}
    print(json.dumps(result | {"ms_per_step": each}), flush=True)


if __name__ == "__main__":
    job, name, folder, platform = sys.argv[1:]
    if job == "slices":
        serve(name, Path(folder), platform)
    elif job == "command":
        command(name, Path(folder), platform)
    elif job.startswith("gromacs-"):
        gromacs(int(job.removeprefix("gromacs-")), name, Path(folder), platform)
    else:
        main(job, name, Path(folder), platform)

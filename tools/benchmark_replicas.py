"""Total ns/day of small replicas on one device, in turn and overlapped, beside OpenMM.

python tools/benchmark_replicas.py        docs/replicas.md gives the method
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import mlx.core as mx
import numpy as np
import openmm
import typer
from openmm import app, unit

import mlx_md
from workloads import FRICTION, TEMPERATURE, TIMESTEP

# In turn, together, together, in turn: a drift in the machine's speed cancels.
ORDER = ["in_turn", "together", "together", "in_turn"]


def main(
    replicas: int = 8,
    waters: int = 1000,
    steps: Annotated[int, typer.Option(help="Of each replica, in each timing.")] = 1000,
    warm_up: Annotated[int, typer.Option(help="Steps in which the lists' plan settles.")] = 2100,
    with_openmm: Annotated[bool, typer.Option("--openmm/--no-openmm")] = True,
) -> None:
    force_field, water = app.ForceField("tip3p.xml"), app.Modeller(app.Topology(), [])
    water.addSolvent(force_field, numAdded=waters)
    source = force_field.createSystem(water.topology, app.PME, 0.9, constraints=app.HBonds)
    system = mlx_md.from_openmm(source, water.topology)
    positions = np.array(water.positions.value_in_unit(unit.nanometer))
    relaxing = mlx_md.Simulation(system, mlx_md.Langevin(0.002, TEMPERATURE, 20), positions, seed=0)
    relaxing.minimize(max_iterations=30)
    relaxing.run(min(warm_up, 400))
    if relaxing.route != "kernels":
        raise SystemExit("the plain-MLX route took over: run `mlx-md check`")
    positions, mesh = relaxing.wrapped_positions, relaxing.long_range
    print(f"{replicas} replicas of {system.atoms:,} atoms on {relaxing.device}, total ns/day")

    def ours(seed: int) -> mlx_md.Simulation:
        integrator = mlx_md.Langevin(TIMESTEP, TEMPERATURE, FRICTION)
        return mlx_md.Simulation(system, integrator, positions, seed=seed)

    def theirs(seed: int) -> openmm.Context:
        integrator = openmm.LangevinMiddleIntegrator(TEMPERATURE, FRICTION, TIMESTEP)
        integrator.setRandomNumberSeed(seed)
        context = openmm.Context(source, integrator, openmm.Platform.getPlatformByName(platform))
        context.setPositions(positions)
        context.setVelocitiesToTemperature(TEMPERATURE, seed)
        return context

    def step_theirs(context: openmm.Context, steps: int) -> None:
        context.getIntegrator().step(steps)
        context.getState(energy=True)  # the cheapest way to wait for the device

    alone = mlx_md.Ensemble([ours(seed) for seed in range(1, replicas + 1)], stacked=False)
    ensemble = mlx_md.Ensemble([ours(seed) for seed in range(1, replicas + 1)])
    compare("mlx-md", {"in_turn": alone.run, "together": ensemble.run}, replicas, warm_up, steps)
    if with_openmm:
        on_gpu = mx.default_device() == mx.gpu
        platform = "CPU" if not on_gpu else "OpenCL" if mx.metal.is_available() else "CUDA"
        for force in source.getForces():
            if isinstance(force, openmm.NonbondedForce):
                force.setPMEParameters(mesh.alpha, *mesh.grid)
        contexts = [theirs(seed) for seed in range(1, replicas + 1)]
        with ThreadPoolExecutor(replicas) as threads:
            ways = {
                "in_turn": lambda n: list(map(step_theirs, contexts, [n] * replicas)),
                "together": lambda n: list(threads.map(step_theirs, contexts, [n] * replicas)),
            }
            compare(f"OpenMM {platform}", ways, replicas, min(warm_up, 50), steps)


def compare(
    name: str, ways: dict[str, Callable[[int], object]], replicas: int, warm_up: int, steps: int
) -> None:
    seconds = dict.fromkeys(ORDER, 0.0)
    for run in ways.values():
        run(warm_up)
    for way in ORDER:
        start = time.perf_counter()
        ways[way](steps)
        seconds[way] += time.perf_counter() - start
    ns = ORDER.count("together") * replicas * steps * TIMESTEP / 1000
    in_turn, together = (86400 * ns / seconds[way] for way in ("in_turn", "together"))
    print(
        f"{name:14}one after another {in_turn:8,.1f}   overlapped {together:8,.1f}   "
        f"ratio {together / in_turn:.2f}",
        flush=True,
    )


if __name__ == "__main__":
    typer.run(main)

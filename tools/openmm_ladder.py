"""OpenMM's speed on the states of a decoupling, with every advantage.

A state with whole Lennard-Jones terms is a plain NonbondedForce with scaled charges, and only the
others pay for a CustomNonbondedForce. It takes no samples, and exchanges nothing.
"""

import copy
import multiprocessing
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import openmm

from mlx_md.files import Input
from mlx_md.files.to_openmm import to_openmm

TEMPERATURE, TIMESTEP, BAROSTAT_EVERY, TOGETHER = 298.15, 0.004, 100, 4
SOFT_CORE = (
    "coupling*4*sqrt(epsilon1*epsilon2)*x*(x-1); x=1/(0.5*(1-coupling)+(2*r/(sigma1+sigma2))^6)"
)


def with_soft_core(plain: openmm.System, solute: list[int]) -> openmm.System:
    system, soft = copy.deepcopy(plain), openmm.CustomNonbondedForce(SOFT_CORE)
    (nonbonded,) = (f for f in system.getForces() if isinstance(f, openmm.NonbondedForce))
    soft.addGlobalParameter("coupling", 0.5)
    soft.addPerParticleParameter("sigma")
    soft.addPerParticleParameter("epsilon")
    for atom in range(system.getNumParticles()):
        _, sigma, epsilon = (each._value for each in nonbonded.getParticleParameters(atom))  # noqa: SLF001
        soft.addParticle([sigma if epsilon else 0.3, epsilon])
        if atom in solute:
            nonbonded.setParticleParameters(atom, 0, sigma, 0)
    for k in range(nonbonded.getNumExceptions()):
        soft.addExclusion(*nonbonded.getExceptionParameters(k)[:2])
    soft.addInteractionGroup(solute, sorted(set(range(system.getNumParticles())) - set(solute)))
    soft.setNonbondedMethod(soft.CutoffPeriodic)
    soft.setCutoffDistance(nonbonded.getCutoffDistance())
    soft.setUseSwitchingFunction(nonbonded.getUseSwitchingFunction())
    soft.setSwitchingDistance(nonbonded.getSwitchingDistance())
    system.addForce(soft)
    return system


def timed(task: tuple[str, list[str], np.ndarray, float, Any]) -> list[float]:
    """The ns/day of each system, in turn and in step with the others that wait at the barrier."""
    name, systems, positions, seconds, barrier = task
    platform, speeds = openmm.Platform.getPlatformByName(name), []
    for text in systems:
        integrator = openmm.LangevinMiddleIntegrator(TEMPERATURE, 1, TIMESTEP)
        context = openmm.Context(openmm.XmlSerializer.deserialize(text), integrator, platform)
        context.setPositions(positions)
        context.setVelocitiesToTemperature(TEMPERATURE)
        count = 5 if name == "CPU" else 500
        integrator.step(count)
        barrier.wait()
        steps, began = 0, time.perf_counter()
        while time.perf_counter() < began + seconds:
            integrator.step(count)
            steps += count
        context.getState(energy=True)  # which waits for the device
        speeds.append(86.4 * steps * TIMESTEP / (time.perf_counter() - began))
        barrier.wait()
    return speeds


def speeds(start: Input, lambdas: np.ndarray, seconds: float) -> Iterator[tuple[str, float]]:
    """The ladder's total ns/day on the fastest platform, in each way of sharing the device."""
    plain = to_openmm(start.system, start.positions)
    plain.addForce(openmm.MonteCarloBarostat(1.01325, TEMPERATURE, BAROSTAT_EVERY))
    systems = plain, with_soft_core(plain, start.system.nonbonded.decoupled.tolist())
    # By name, as a platform that cannot start would otherwise give way to a slower one unseen.
    platforms = map(openmm.Platform.getPlatform, range(openmm.Platform.getNumPlatforms()))
    name = max(platforms, key=openmm.Platform.getSpeed).getName()
    task = name, [openmm.XmlSerializer.serialize(s) for s in systems], start.positions, seconds
    soft = float(np.mean((lambdas[:, 1] > 0) & (lambdas[:, 1] < 1)))

    def total(each: list[list[float]]) -> float:
        return float(1 / ([1 - soft, soft] / np.sum(each, axis=0)).sum())

    yield f"{name}, one state after another", total([timed((*task, threading.Barrier(1)))])
    with ThreadPoolExecutor(TOGETHER) as threads:
        tasks = [(*task, threading.Barrier(TOGETHER, timeout=120))] * TOGETHER
        yield f"{name}, {TOGETHER} threads", total(list(threads.map(timed, tasks)))
    # These overlap only where NVIDIA's MPS is running.
    spawning = multiprocessing.get_context("spawn")
    with spawning.Manager() as manager, spawning.Pool(TOGETHER) as processes:
        tasks = [(*task, manager.Barrier(TOGETHER, timeout=120))] * TOGETHER
        yield f"{name}, {TOGETHER} processes", total(processes.map(timed, tasks, chunksize=1))

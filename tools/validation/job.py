"""Runs one job, and keeps its series in a file that is whole at every moment."""

import fcntl
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from . import engines, inputs
from .observables import Observer, Sample
from .plan import OURS, Job

SAVE_EVERY = 3.0  # seconds


def run_job(job: Job, folder: Path, out: Path, scale: float) -> None:
    """Writes `out`/NAME.npz, with a series "STAGE/OBSERVABLE" for each that is recorded."""
    given = inputs.load(folder, job.system, job.hydrogen_mass)
    system, observer = given.system, Observer(given)
    images = np.random.default_rng(job.seed).choice([-1, 1], (system.atoms, 3))[system.molecules]
    shifts = job.boxes_away * images @ system.box if job.boxes_away else 0
    start = engines.Start(given.positions + shifts, None, system.box)

    freedom = 3 * int((system.masses > 0).sum()) - len(system.constraint_pairs) - 3
    facts: dict[str, Any] = {"scale": scale, "finished": False, "degrees_of_freedom": freedom}
    facts["molecules"] = len(np.unique(system.molecules))
    series: dict[str, list[Any]] = defaultdict(list)
    began = saved = time.monotonic()

    def save() -> float:
        partial = out / f"{job.name}.partial"
        with partial.open("wb") as stream:
            np.savez(stream, **facts, **series, seconds=time.monotonic() - began)
        partial.replace(out / f"{job.name}.npz")
        return time.monotonic()

    turn = (out / "gpu.lock").open("w")
    try:
        for seed, stage in enumerate(job.scaled(scale).stages, job.seed + 1):
            simulation: engines.Simulation
            if job.engine == OURS:
                simulation = engines.ours(system, stage, start, seed)
            else:
                xml = inputs.load_xml(folder, job.system)
                simulation = engines.OpenMMSimulation(
                    xml, system, stage, start, seed, job.precision
                )
            facts["device"] = simulation.device
            if job.engine != OURS and "CPU" not in simulation.device:
                # OpenMM waits for the GPU at each step, so it would crawl if it had to share it.
                fcntl.flock(turn, fcntl.LOCK_EX)
            if stage.settle:
                simulation.run(stage.settle)
            for step in range(stage.every, stage.steps + 1, stage.every):
                simulation.run(stage.every)
                sample = Sample(observer, simulation)
                values = {name: getattr(sample, name) for name in stage.record}
                for name, value in (values | {"time": step * stage.timestep}).items():
                    series[f"{stage.name}/{name}"].append(value)
                if time.monotonic() - saved > SAVE_EVERY:
                    saved = save()
            start = engines.Start(simulation.positions, simulation.velocities, simulation.box)
            fcntl.flock(turn, fcntl.LOCK_UN)
            counts = dict(simulation.statistics()) if hasattr(simulation, "statistics") else ""
            print(f"{stage.name} ended at {time.monotonic() - began:.1f} s", counts, flush=True)
        facts["finished"] = True
    finally:
        turn.close()
        save()

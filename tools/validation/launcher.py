"""Runs jobs side by side, each in a process of its own."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from .plan import ENGINES, Job

COMMAND = sys.executable, str(Path(__file__).parents[1] / "validate.py"), "job"


def launch(
    jobs: Iterable[Job], inputs: Path, out: Path, at_once: int, scale: float, limit: float | None
) -> list[str]:
    """Returns the names of those that did not finish. After `limit` seconds, all are stopped."""
    waiting = [job for job in jobs if not _finished(out / f"{job.name}.npz", scale)]
    waiting.sort(key=lambda job: (ENGINES.index(job.engine), -job.seconds))
    out.mkdir(parents=True, exist_ok=True)
    began = time.monotonic()
    one_core = {"OMP_NUM_THREADS": "1", "OPENMM_CPU_THREADS": "1"} if at_once > 1 else {}
    environment = {**one_core, **os.environ}

    def attempt(job: Job) -> bool:
        start, log = time.monotonic() - began, out / f"{job.name}.log"
        left = None if limit is None else limit - start
        if left is not None and left <= 0:
            return False
        command = [*COMMAND, job.name, str(inputs), str(out), repr(scale)]
        try:
            with log.open("w") as stream:
                code = subprocess.call(
                    command, stdout=stream, stderr=stream, env=environment, timeout=left
                )
            last_words = " ".join(log.read_text().splitlines()[-1:])[:300]
            outcome = f"FAILED ({code}): {last_words}" if code else "done"
        except subprocess.TimeoutExpired:
            outcome = "stopped at the time limit"
        print(
            f"{job.name:26}{start:5.0f} to{time.monotonic() - began:5.0f} s  {outcome}", flush=True
        )
        return outcome == "done"

    done: list[bool] = []
    for engine in ENGINES:
        with ThreadPoolExecutor(at_once) as pool:
            done += pool.map(attempt, [job for job in waiting if job.engine == engine])
    return [job.name for job, ended in zip(waiting, done, strict=True) if not ended]


def _finished(path: Path, scale: float) -> bool:
    if not path.exists():
        return False
    with np.load(path) as earlier:
        if earlier["scale"] != scale:
            raise ValueError(f"{path} was run at the scale {earlier['scale']}: use another folder")
        return bool(earlier["finished"])

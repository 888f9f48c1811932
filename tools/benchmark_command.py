"""`mlx-md run` with its default outputs on one workload, for benchmark_arm.py."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import mlx_md
from mlx_md import files
from workloads import WORKLOADS

SETTLING_ROWS, LEAST_ROWS = 7, 5  # of the log; a frame comes with every fifth


def ms_per_step(
    name: str, system: mlx_md.System, positions: np.ndarray, cpu: bool, least_seconds: float
) -> float:
    """By the log's own speeds, once the plan of the lists has settled.

    The process starts only now. One that waited under SIGSTOP could keep a share of the GPU, and
    so slow down whatever is timed meanwhile.
    """
    workload = WORKLOADS[name]
    options = f"--steps 100000000 --timestep-fs {1e3 * workload.timestep}"
    options += f" --pressure {workload.pressure}" * bool(workload.pressure) + " --device cpu" * cpu
    with tempfile.TemporaryDirectory() as scratch:
        prepared, log = Path(scratch, "system.mlxmd"), Path(scratch, "run", "log.csv")
        files.write_prepared(prepared, files.Input(system, positions))
        words = [sys.executable, "-m", "mlx_md", "run", prepared, "--out", log.parent]
        with subprocess.Popen([*words, *options.split()], stdout=subprocess.DEVNULL) as process:
            try:
                _wait_for(SETTLING_ROWS, log, process)
                time.sleep(least_seconds)
                _wait_for(SETTLING_ROWS + LEAST_ROWS, log, process)
                speeds = files.read_log(log)["ns_per_day"][SETTLING_ROWS:]
            finally:
                process.kill()
    speeds = speeds[: len(speeds) // LEAST_ROWS * LEAST_ROWS]
    return float(np.mean(86400 * workload.timestep / speeds))


def _wait_for(rows: int, log: Path, process: "subprocess.Popen[bytes]") -> None:
    while not log.exists() or log.read_bytes().count(b"\n") <= rows:
        if process.poll() is not None:
            raise SystemExit("mlx-md run has failed")
        time.sleep(0.05)

"""`mlx-md run` with its default outputs on one workload, for benchmark_arm.py."""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import mlx_md
from mlx_md import files
from workloads import WORKLOADS

SETTLING_ROWS, LEAST_ROWS = 5, 5  # of the log; a frame comes with every fifth


class Run:
    """It is started, and stands still once its plan has settled."""

    def __init__(self, name: str, system: mlx_md.System, positions: np.ndarray, cpu: bool) -> None:
        self._workload, self._scratch = WORKLOADS[name], tempfile.TemporaryDirectory()
        prepared, out = (Path(self._scratch.name, each) for each in ("system.mlxmd", "run"))
        files.write_prepared(prepared, files.Input(system, positions))
        options = f"--steps 100000000 --timestep-fs {1e3 * self._workload.timestep}"
        options += f" --pressure {self._workload.pressure}" * bool(self._workload.pressure)
        words = [sys.executable, "-m", "mlx_md", "run", prepared, "--out", out, *options.split()]
        self._log = out / "log.csv"
        self._process = subprocess.Popen(words + ["--device=cpu"] * cpu, stdout=subprocess.DEVNULL)
        self._wait_for(SETTLING_ROWS)
        self._process.send_signal(signal.SIGSTOP)

    def ms_per_step(self, least_seconds: float) -> float:
        """By the log's own speeds, but for the row in which it stood still."""
        first = self._rows() + 2
        self._process.send_signal(signal.SIGCONT)
        self._wait_for(first)
        time.sleep(least_seconds)
        self._wait_for(first + LEAST_ROWS)
        speeds = files.read_log(self._log)["ns_per_day"][first:]
        speeds = speeds[: len(speeds) // LEAST_ROWS * LEAST_ROWS]
        return float(np.mean(86400 * self._workload.timestep / speeds))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._scratch.cleanup()

    def _rows(self) -> int:
        return self._log.read_bytes().count(b"\n") - 1 if self._log.exists() else 0

    def _wait_for(self, rows: int) -> None:
        while self._rows() < rows:
            if self._process.poll() is not None:
                raise SystemExit("mlx-md run has failed")
            time.sleep(0.05)

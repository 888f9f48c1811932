"""GROMACS on one workload, for benchmark_arm.py. docs/performance.md says how its settings differ.

On a GPU, all of its step stays on the device, as a CUDA graph. That takes leapfrog, velocity
rescaling and PME of order 4, for which the mesh is finer.
"""

import gzip
import math
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import workloads
from workloads import TEMPERATURE, WORKLOADS

SETTINGS = {
    "integrator": "md",
    "nsteps": -1,
    "constraints": "h-bonds",
    "mass-repartition-factor": 3,  # with less, grompp refuses 4 fs
    "coulombtype": "PME",
    "rcoulomb": 0.9,
    "rvdw": 0.9,
    "ewald-rtol": 2e-4,  # which gives our alpha
    "fourierspacing": 0.1,
    "DispCorr": "EnerPres",
    "tcoupl": "v-rescale",
    "tc-grps": "System",
    "tau-t": 1,
    "ref-t": TEMPERATURE,
    "gen-vel": "yes",
    "nsttcouple": 50,
    "nstcalcenergy": 1000,
    "nstcomm": 1000,
}
CELLS = "dhfr", "water-895", "water-1111", "water-1250"


def can_run(name: str) -> bool:
    workload = WORKLOADS[name]
    return workload.is_plain_pme and workload.pressure is None and workload.cell in CELLS


def prepare_cell(name: str, folder: Path, dhfr: Path | None) -> None:
    """Have ParmEd write the cell's topology, unless `folder` has it."""
    if (folder / f"{name}.top.gz").exists():
        return
    import parmed

    source, topology, _ = workloads.build(name, dhfr, flexible=True)
    with tempfile.TemporaryDirectory() as scratch:
        parmed.openmm.load_topology(topology, source).save(f"{scratch}/cell.top")
        text = Path(scratch, "cell.top").read_bytes()
    (folder / f"{name}.top.gz").write_bytes(gzip.compress(text))


class Run:
    """The program is `gmx`, or what GMX names."""

    def __init__(self, name: str, folder: Path, positions: np.ndarray, box: np.ndarray) -> None:
        workload, self._scratch = WORKLOADS[name], tempfile.TemporaryDirectory()
        self._atoms, self._timestep = len(positions), workload.timestep
        here = Path(self._scratch.name)
        text = gzip.decompress((folder / f"{workload.cell}.top.gz").read_bytes()).decode()
        types, molecules = text.split("[ molecules ]")
        self._bonded = "gpu" if "[ dihedrals ]" in types else "cpu"  # for water, mdrun refuses
        copies = math.prod(workload.copies)
        (here / "topol.top").write_text(f"{types}[ molecules ]{molecules * copies}")
        rows = ("    1X        X    1{:10.5f}{:10.5f}{:10.5f}\n".format(*row) for row in positions)
        edges = " ".join(map(str, np.diag(box)))
        (here / "conf.gro").write_text(f"\n{len(positions)}\n{''.join(rows)}{edges}\n")
        settings = SETTINGS | {"dt": workload.timestep}
        (here / "grompp.mdp").write_text("".join(f"{k} = {v}\n" for k, v in settings.items()))
        self._gmx("grompp -maxwarn 3")  # of the atoms' names, the net charge and the time step

    def timed(self, on_gpu: bool, list_life: int) -> dict[str, Any]:
        """Of the second half of a run, which takes a second or two."""
        threads = int(os.environ.get("OMP_NUM_THREADS") or min(os.cpu_count() or 1, 16))
        if on_gpu:
            steps = min(max(9 * 10**8 // self._atoms, 1000), 30_000)
            options = f"-nb gpu -pme gpu -bonded {self._bonded} -update gpu"
            options += f" -nstlist {list_life}" * (self._atoms > 10_000)  # a small box has no room
        else:
            steps, options = max(5 * 10**6 * threads // self._atoms, 100), "-nb cpu"
        options += f" -ntmpi 1 -ntomp {threads} -notunepme -resethway -noconfout -nsteps {steps}"
        printed = self._gmx(f"mdrun {options}", GMX_CUDA_GRAPH="1")
        log = Path(self._scratch.name, "md.log").read_text()
        ns_per_day = float(re.findall(r"Performance: +(\S+)", log)[0])
        return {
            "device": "GROMACS " + re.findall(r"GROMACS version: +(\d+\.\d+)", log)[0],
            "steps": steps // 2,
            "ms_per_step": 86400 * self._timestep / ns_per_day,
            "passed": "LINCS WARNING" not in printed,
        }

    def _gmx(self, command: str, **variables: str) -> str:
        done = subprocess.run(
            [os.environ.get("GMX", "gmx"), *command.split()],
            cwd=self._scratch.name,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise SystemExit(done.stderr[-1500:])
        return done.stderr

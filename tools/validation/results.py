"""The series that the jobs left, and the table that is made of them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from .estimates import TooFewSamples
from .plan import JOBS, OURS, Stage


class Row(NamedTuple):
    quantity: str
    ours: str
    openmm: str
    criterion: str
    verdict: str  # "pass", "FAIL", "" without a criterion, or why it is open


class Runs:
    """By job. `used` gathers the names of those that have been read."""

    def __init__(self, files: dict[str, dict[str, np.ndarray]]) -> None:
        self.files = files
        self.used: set[str] = set()

    def fact(self, label: str, engine: str, key: str) -> np.ndarray:
        name = f"{label}.{engine}"
        if key not in self.files.get(name, {}):
            raise TooFewSamples(f"no data from {name}")
        self.used.add(name)
        return self.files[name][key]

    def series(self, label: str, engine: str, name: str, stage: str = "main") -> np.ndarray:
        return self.fact(label, engine, f"{stage}/{name}")

    def total_energy(self, label: str, engine: str, stage: str = "main") -> np.ndarray:
        potential = self.series(label, engine, "potential", stage)
        return potential + self.series(label, engine, "kinetic", stage)

    def whole(self, name: str) -> bool:
        return bool(self.files[name]["finished"] and self.files[name]["scale"] >= 1)


def main_stage(label: str) -> Stage:
    return JOBS[f"{label}.{OURS}"].stages[-1]


def read_runs(folder: Path) -> Runs:
    files = {}
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as arrays:
            files[path.stem] = dict(arrays)
    return Runs(files)


def table(rows: list[Row]) -> str:
    head = [("Quantity", "mlx-md", "OpenMM", "Criterion", "Result"), ("---",) * 5]
    return "\n".join(f"| {' | '.join(row)} |" for row in [*head, *rows])


def provenance(runs: Runs) -> str:
    files = runs.files
    devices = {f"{n.rpartition('.')[2]} {f['device']}" for n, f in files.items() if "device" in f}
    lines = [f"Run by: {'; '.join(sorted(devices))}."]
    for name, file in files.items():
        if not file["finished"]:
            reached = file.get("main/time", [0])[-1]
            lines.append(f"{name} stopped {reached:g} ps into its main stage.")
    return "\n".join(lines)

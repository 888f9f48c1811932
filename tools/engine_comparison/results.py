"""What the comparisons with each program share: a case, its result, and the table of results."""

import re
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

import mlx_md
from mlx_md.model.arrays import Floats

TOLERANCE = 2e-4  # of the RMS force, and of each energy term
# In kJ/mol. The error of a smaller term, whose parts may nearly cancel, is taken relative to this.
SMALLEST_TERM = 50.0


class Refused(Exception):
    """The other program did not take the input."""


class Result(NamedTuple):
    atoms: int
    force_error: float  # RMS, relative to the RMS force
    term_errors: dict[str, float]  # relative, by the other program's names

    @property
    def worst_term(self) -> tuple[str, float]:
        return max(self.term_errors.items(), key=lambda item: np.nan_to_num(item[1], nan=np.inf))

    @property
    def agrees(self) -> bool:
        return self.force_error < TOLERANCE and self.worst_term[1] < TOLERANCE


@dataclass(frozen=True)
class Case:
    """One comparison.

    Attributes:
        row: Its line in the table, which shows the worst of the cases that share it.
        name: What tells it from those.
        run: Takes an empty folder to work in. It gives None if both programs refuse the input.
    """

    row: str
    name: str
    run: Callable[[Path], Result | None]


def compare(
    system: mlx_md.System,
    positions: Floats,
    forces: Floats,
    energies: Mapping[str, tuple[float, Sequence[str]]],
) -> Result:
    """Compare our forces and energies with another program's.

    Args:
        system: As we read it.
        positions: (atoms, 3) in nm.
        forces: (atoms, 3) the other program's, in kJ/mol/nm, with none on virtual sites.
        energies: Each of its terms, in kJ/mol, with the names of those of ours that add up to it.
            Any term of ours that is not named must be zero.
    """
    simulation = mlx_md.Simulation(system, mlx_md.Verlet(1e-4), positions, seed=0)
    ours = simulation.energy_terms()
    pairs = {
        name: (theirs, sum(ours.pop(part, 0.0) for part in parts))
        for name, (theirs, parts) in energies.items()
    }
    pairs |= {name: (0.0, value) for name, value in ours.items()}
    errors = {n: abs(a - b) / max(abs(a), SMALLEST_TERM) for n, (a, b) in pairs.items()}
    force_error = np.linalg.norm(simulation.forces() - forces) / np.linalg.norm(forces)
    return Result(system.atoms, float(force_error), errors)


def call(words: Sequence[object], folder: Path, answer: str = "") -> str:
    """Run a program in `folder`, and return all that it prints. Raises `Refused` if it fails."""
    done = subprocess.run(
        list(map(str, words)),
        cwd=folder,
        input=answer,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=600,
    )
    if done.returncode:
        errors = re.findall(r"^(?:ERROR|Fatal error).*(?:\n.+)*", done.stdout, re.MULTILINE)
        cause = "\n".join(errors[:3]) or done.stdout[-2000:]
        raise Refused(f"{' '.join(map(str, words))} failed:\n{cause}")
    return done.stdout


def table(results: Iterable[tuple[Case, Result | None]]) -> Iterator[str]:
    """In Markdown."""
    rows: dict[str, list[Result | None]] = {}
    for case, result in results:
        rows.setdefault(case.row, []).append(result)
    yield "| Input | Cases | Most atoms | Force error | Worst energy term | Its error |"
    yield "|---|--:|--:|--:|---|--:|"
    for row, each in rows.items():
        compared = [result for result in each if result]
        refused = f", and {len(each) - len(compared)} refused by both" * (len(compared) < len(each))
        if not compared:
            yield f"| {row} | 0{refused} | | | | |"
            continue
        term, error = max((result.worst_term for result in compared), key=lambda item: item[1])
        atoms, force = (max(result[n] for result in compared) for n in (0, 1))
        count = f"{len(compared)}{refused}"
        yield f"| {row} | {count} | {atoms:,} | {force:.1e} | {term} | {error:.1e} |"

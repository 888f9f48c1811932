"""Compare energies and forces with gmx and sander, which must be on the PATH.

python tools/compare_engines.py --cases ../shared/cases
python tools/compare_engines.py --only amber19sb --keep work

It prints the table of docs/validation.md, and fails if any case is out of tolerance.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from engine_comparison import gromacs_cases, sander_cases, sander_solvents
from engine_comparison.results import Case, Refused, Result, table

# Each program, and the modules whose `cases(shared)` give the comparisons with it.
PROGRAMS = {"gmx": [gromacs_cases], "sander": [sander_cases, sander_solvents]}


def main(
    cases: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="The reference cases.")
    ] = None,
    program: Annotated[
        list[str] | None, typer.Option(help="gmx or sander; both by default.")
    ] = None,
    only: Annotated[str, typer.Option(help="A regular expression for the cases' names.")] = "",
    keep: Annotated[Path | None, typer.Option(help="A new folder, to keep the files in.")] = None,
) -> None:
    for name in program or PROGRAMS:
        if name not in PROGRAMS or not shutil.which(name):
            raise SystemExit(f"{name} is not one of {', '.join(PROGRAMS)}, or not on the PATH")
    failed = []
    for name in program or PROGRAMS:
        results = []
        shared = cases.resolve() if cases else None
        for case in (each for module in PROGRAMS[name] for each in module.cases(shared)):
            title = f"{case.row}: {case.name}"
            if not re.search(only, title):
                continue
            try:
                result = _run(case, keep and keep / re.sub(r"\W+", "-", title))
            except (Refused, ValueError) as error:
                failed.append(title)
                print(f"{title}: {error}", file=sys.stderr)
                continue
            results.append((case, result))
            failed += [title] if result and not result.agrees else []
            print(f"{title}: {_summary(result)}", file=sys.stderr)
        print(f"\nAgainst {name}:\n", *table(results), sep="\n")
    if failed:
        raise SystemExit("\n".join(["these do not agree:", *failed]))


def _run(case: Case, folder: Path | None) -> Result | None:
    if folder:
        folder.mkdir(parents=True)
        return case.run(folder.resolve())
    with tempfile.TemporaryDirectory() as scratch:
        return case.run(Path(scratch))


def _summary(result: Result | None) -> str:
    if result is None:
        return "refused by both"
    return "forces {:.1e}, {} {:.1e}".format(result.force_error, *result.worst_term)


if __name__ == "__main__":
    typer.run(main)

"""Time the reading of large input files, at three sizes. docs/files.md has the results.

python tools/benchmark_reading.py
python tools/benchmark_reading.py --only PDB --atoms 100000
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import typer

import mlx_md
from reading_inputs import polyethylene, water
from reading_inputs.polyethylene import SHORT

XML = ("amber14-all.xml", "amber14/tip3p.xml")


def gromacs(atoms: int, types: int, copies: int) -> dict[str, str]:
    return {
        "topology": polyethylene.topology(atoms // 3, types, copies),
        "coordinates": polyethylene.coordinates(atoms // 3),
    }


# For a number of atoms, the text of each file, by the argument of `read_input` that it is.
INPUTS: dict[str, Callable[[int], dict[str, str]]] = {
    "top and GRO, one molecule type in many copies": lambda n: gromacs(n, 1, n // (3 * SHORT)),
    "top and GRO, one large molecule": lambda n: gromacs(n, 1, 1),
    f"top and GRO, a molecule type for every {3 * SHORT} atoms": lambda n: gromacs(
        n, n // (3 * SHORT), 1
    ),
    "prmtop and restart": lambda n: {
        "topology": water.prmtop(n // 3),
        "coordinates": water.restart(n // 3),
    },
    "PSF and PDB": lambda n: {
        "topology": water.psf(n // 3),
        "coordinates": water.pdb(n // 3),
        "params": water.PARAMETERS,
    },
    "PDB and XML force field": lambda n: {"topology": water.pdb(n // 3)},
    "mmCIF and XML force field": lambda n: {"topology": water.mmcif(n // 3)},
}


def seconds_to_read(texts: dict[str, str]) -> float:
    """Of processor time."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {argument: Path(folder, argument) for argument in texts}
        for argument, path in paths.items():
            path.write_text(texts[argument])
        start = time.process_time()
        mlx_md.read_input(
            paths["topology"],
            paths.get("coordinates"),
            params=paths.get("params", ()),
            forcefield=() if "coordinates" in paths else XML,
        )
        return time.process_time() - start


def main(atoms: int = 1_000_000, only: str = "") -> None:
    """Read up to so many atoms, from the inputs whose names have the text `only` in them."""
    sizes = [-(-atoms // (3 * SHORT * share)) * 3 * SHORT for share in (4, 2, 1)]
    print("| Input |", *(f"{size:,} atoms |" for size in sizes))
    print("|---|--:|--:|--:|")
    for name, texts in INPUTS.items():
        if only in name:
            times = (f"{seconds_to_read(texts(size)):.1f} s |" for size in sizes)
            print(f"| {name} |", *times, flush=True)


if __name__ == "__main__":
    typer.run(main)

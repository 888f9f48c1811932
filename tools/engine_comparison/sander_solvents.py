"""The named implicit solvents beside sander's, which has another surface term and so gets none."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.io import netcdf_file

import mlx_md

from .results import Case, Result, call, compare
from .sander import KCAL
from .sander_cases import PEPTIDE, PRMTOP, RESTART, START, build

# sander's number for each, and the radii that go with it.
MODELS = {
    "HCT": (1, "mbondi"),
    "OBC1": (2, "mbondi2"),
    "OBC2": (5, "mbondi2"),
    "GBn": (7, "bondi"),
    "GBn2": (8, "mbondi3"),
}
_MOLECULES = {
    "a peptide": ("leaprc.protein.ff14SB", PEPTIDE),
    "a peptide with sulfur": ("leaprc.protein.ff14SB", "m = sequence { ACE MET ARG CYS NME }"),
    "DNA": ("leaprc.DNA.OL15", "m = sequence { DA5 DC DG3 }"),
}
_TERMS = {
    "generalized Born": (("EGB",), ("implicit_solvent",)),
    "bonded": (("BOND", "ANGLE", "DIHED"), ("bonds", "angles", "torsions")),
    "1-4 pairs": (("1-4 NB", "1-4 EEL"), ("pairs_14",)),
    "Lennard-Jones": (("VDWAALS",), ("lennard_jones",)),
    "Coulomb": (("EELEC",), ("coulomb_direct",)),
}


def cases(_shared: Path | None) -> Iterator[Case]:
    for model in MODELS:
        for molecule, salt in zip(_MOLECULES, (0.0, 0.15, 0.5), strict=True):
            # In the others, sander's GBn2 differs from OpenMM's and ours: see docs/implicit.md.
            if model != "GBn2" or molecule == "a peptide":
                yield Case(f"{model} solvent", molecule, partial(solvated, model, molecule, salt))


def solvated(model: str, molecule: str, salt: float, folder: Path) -> Result:
    (igb, radii), (force_field, sequence) = MODELS[model], _MOLECULES[molecule]
    build(f"source {force_field}\nset default PBRadii {radii}\n{sequence}", (), folder)
    common = f"ntb=0, igb={igb}, cut=999, rgbmax=999, saltcon={salt}, temp0=298.15"
    (folder / "min.in").write_text(f"\n&cntrl imin=1, maxcyc=40, ntxo=1, {common} /\n")
    call(["sander", "-O", "-i", "min.in", "-p", PRMTOP, "-c", START, "-r", RESTART], folder)
    (folder / "mdin").write_text(f"\n&cntrl nstlim=1, dt=1e-9, ntwf=1, ntpr=1, {common} /\n")
    call(["sander", "-O", "-p", PRMTOP, "-c", RESTART], folder)
    block = (folder / "mdout").read_text().partition(" NSTEP =")[2].partition("-----")[0]
    energies = dict(re.findall(r"((?:1-4 )?[A-Z]+) += +(-?\d+\.\d+)", block))
    with netcdf_file(folder / "mdfrc", mmap=False) as file:
        forces = np.array(file.variables["forces"][0], np.float64) * 10 * KCAL
    solvent = mlx_md.ImplicitSolvent(model, salt_molar=salt, surface_tension=0)
    loaded = mlx_md.read_input(
        folder / PRMTOP, folder / RESTART, constraints="none", implicit=solvent
    )
    terms = {
        name: (sum(float(energies[part]) for part in theirs) * KCAL, ours)
        for name, (theirs, ours) in _TERMS.items()
    }
    return compare(loaded.system, loaded.positions, forces, terms)

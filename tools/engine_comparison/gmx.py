"""Running gmx on a topology, and comparing with it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

import mlx_md
from mlx_md.files.gromacs import read_gro
from mlx_md.model.arrays import Floats

from .results import Result, call, compare

Settings = Mapping[str, object]  # of an mdp file

# One evaluation at the positions given. Both programs read this, so neither has a default in it.
SETTINGS: Settings = {
    "nsteps": 0,
    "dt": 1e-4,
    "continuation": "yes",
    "nstfout": 1,
    "nstlist": 1,
    "verlet-buffer-tolerance": -1,
    "rlist": 1.25,
    "constraints": "h-bonds",
    "disre": "simple",
    "coulombtype": "PME",
    "coulomb-modifier": "none",
    "vdw-modifier": "none",
    "DispCorr": "EnerPres",
    "rcoulomb": 1.0,
    "rvdw": 1.0,
    "ewald-rtol": 1e-6,
    "fourierspacing": 0.06,
    "pme-order": 6,
}
# GROMACS's terms, and those of ours that have the same interactions.
_TERMS = {
    "bonds": (
        (
            "Bond",
            "G96Bond",
            "Morse",
            "Cubic Bonds",
            "Harmonic Pot.",
            "FENE Bonds",
            "Restraint Pot.",
        ),
        ("bonds",),
    ),
    "angles": (
        (
            *("Angle", "G96Angle", "U-B", "Quartic Angles", "Lin. Angle", "Restr. Angles"),
            *("Bond-Cross", "BA-Cross"),
        ),
        ("angles",),
    ),
    "dihedrals": (
        (
            *("Proper Dih.", "Per. Imp. Dih.", "Ryckaert-Bell.", "Fourier Dih.", "Restr. Dih."),
            "CBT Dih.",
        ),
        ("torsions",),
    ),
    "impropers": (("Improper Dih.",), ("impropers",)),
    "CMAP": (("CMAP Dih.",), ("cmap",)),
    "1-4 pairs": (("LJ-14", "Coulomb-14"), ("pairs_14",)),
    "Lennard-Jones": (
        ("LJ (SR)", "LJ recip."),
        ("lennard_jones", "lj_exclusion_correction", "lj_reciprocal"),
    ),
    "tail correction": (("Disper. corr.",), ("dispersion_correction",)),
    "Coulomb": (
        ("Coulomb (SR)", "Coul. recip."),
        ("coulomb_direct", "coulomb_reciprocal", "exclusion_correction"),
    ),
    "position restraints": (("Position Rest.", "Flat-b. P-R."), ("restraints",)),
    "dihedral restraints": (("Dih. Rest.",), ("dihedral_restraints",)),
    "distance restraints": (("Dis. Rest.",), ("distance_restraints",)),
}
_NOT_TERMS = ("Connect Bonds", "D.R.Viol. (nm)")


def gmx(folder: Path, *words: object, answer: str = "") -> str:
    # mdrun places virtual sites in a rerun only without domain decomposition.
    return call(
        ["env", "GMX_DD_SINGLE_RANK=0", "gmx", "-quiet", "-nobackup", *words], folder, answer
    )


def grompp(
    folder: Path, top: Path, gro: Path, settings: Settings, reference: Path | None = None
) -> None:
    """Write run.mdp, and make topol.tpr. Its warnings, as of a type that is overridden, pass."""
    lines = (f"{key} = {value}\n" for key, value in {**SETTINGS, **settings}.items())
    (folder / "run.mdp").write_text("".join(lines))
    gmx(
        folder,
        "grompp",
        "-f",
        "run.mdp",
        "-p",
        top,
        "-c",
        gro,
        "-r",
        reference or gro,
        "-maxwarn",
        999,
    )


def mdrun(folder: Path, gro: Path, atoms: int) -> tuple[dict[str, float], Floats]:
    """The terms of the potential energy, and the (atoms, 3) forces."""
    gmx(folder, "mdrun", "-nt", 1, "-nb", "cpu", "-rerun", gro, "-rerunvsite")
    # The log has only six digits, too few for terms that nearly cancel.
    gmx(folder, "energy", "-dp", answer="\n".join(map(str, range(1, 60))) + "\n\n")
    table = (folder / "energy.xvg").read_text()
    names, values = (
        re.findall(r'legend "(.*)"', table),
        map(float, table.splitlines()[-1].split()[1:]),
    )
    energies = dict(zip(names[: names.index("Potential")], values, strict=False))
    # The one frame of the trajectory ends with the forces.
    forces = np.frombuffer((folder / "traj.trr").read_bytes()[-12 * atoms :], ">f4")
    return energies, forces.reshape(atoms, 3).astype(np.float64)


def compare_with_mdrun(
    folder: Path, gro: Path, loaded: mlx_md.files.Input, *, pairs_nb: bool = False
) -> Result:
    """Run the topol.tpr in `folder`. GROMACS reports `pairs_nb` with the nonbonded terms."""
    energies, forces = mdrun(folder, gro, loaded.system.atoms)
    groups = dict(_TERMS)
    together = [("bonds", "angles")] if "U-B" in energies else []
    together += [("1-4 pairs", "Lennard-Jones", "Coulomb")] if pairs_nb else []
    for names in together:
        theirs, ours = zip(*map(groups.pop, names), strict=True)
        groups[" and ".join(names)] = sum(theirs, ()), sum(ours, ())
    terms = {
        name: (sum(energies.pop(part, 0.0) for part in theirs), ours)
        for name, (theirs, ours) in groups.items()
    }
    terms |= {name: (value, ()) for name, value in energies.items() if name not in _NOT_TERMS}
    return compare(loaded.system, loaded.positions, forces, terms)


def read(folder: Path, top: Path, gro: Path, reference: Path | None = None) -> mlx_md.files.Input:
    """What we make of the files that `grompp` was given."""
    loaded = mlx_md.read_input(folder / top, folder / gro, mdp=folder / "run.mdp")
    if reference is None:
        return loaded
    positions = read_gro(folder / reference).positions
    restraints = [
        replace(each, reference=positions) if isinstance(each, mlx_md.Restraints) else each
        for each in loaded.system.restraints
    ]
    return replace(loaded, system=replace(loaded.system, restraints=restraints))


def compare_files(folder: Path, top: Path, gro: Path, settings: Settings) -> Result:
    grompp(folder, top, gro, settings)
    return compare_with_mdrun(folder, gro, read(folder, top, gro))

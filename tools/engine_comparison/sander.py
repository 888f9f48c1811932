"""Running sander on a topology, and comparing with it."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from scipy.fft import next_fast_len

import mlx_md
from mlx_md.model.arrays import Floats

from .results import Result, call, compare

KCAL = 4.184  # kJ
CUTOFF = 0.9  # nm
_SPACING = 0.06  # nm, of sander's mesh
# sander's terms, and those of ours that have the same interactions.
_TERMS = {
    "bonds": (("BOND", "UB"), ("bonds",)),
    "angles": (("ANGLE",), ("angles",)),
    "dihedrals": (("DIHED",), ("torsions",)),
    "impropers": (("IMP",), ("impropers",)),
    "CMAP": (("CMAP",), ("cmap",)),
    "1-4 pairs": (("1-4 NB", "1-4 EEL"), ("pairs_14",)),
    "Lennard-Jones": (("VDWAALS",), ("lennard_jones", "dispersion_correction")),
    "Coulomb": (("EELEC",), ("coulomb_direct", "coulomb_reciprocal", "exclusion_correction")),
    "10-12 terms": (("EHBOND",), ()),
}


def minimize(folder: Path, prmtop: Path, start: Path, end: Path) -> None:
    """Relax the clashes of a new system, whose forces would hide any error in the others."""
    (folder / "min.in").write_text("\n&cntrl imin=1, maxcyc=40, cut=6, ntc=2, ntf=2, ntxo=1 /\n")
    call(["sander", "-O", "-i", "min.in", "-p", prmtop, "-c", start, "-r", end], folder)


def distort(restart: Path) -> None:
    """Move each atom by about 0.002 nm, so that bonds which were constrained have an energy."""
    title, count, *rows, box = restart.read_text().splitlines()
    random = np.random.default_rng(0)
    rows = [
        re.sub(".{12}", lambda cell: f"{random.normal(float(cell[0]), 0.02):12.7f}", row)
        for row in rows
    ]
    restart.write_text("\n".join([title, count, *rows, box, ""]))


def sander(
    folder: Path, prmtop: Path, restart: Path, box: Floats, flexible: bool
) -> tuple[dict[str, float], Floats]:
    """The terms of the energy in kJ/mol, and the (atoms, 3) forces in kJ/mol/nm.

    Bonds to hydrogen have an energy only if they are `flexible`.
    """
    lengths = np.linalg.norm(box, axis=1)
    nx, ny, nz = (2 * next_fast_len(int(length / _SPACING / 2), real=True) for length in lengths)
    bonds = 1 if flexible else 2
    (folder / "mdin").write_text(
        f"\n&cntrl nstlim=0, cut={10 * CUTOFF}, ntc={bonds}, ntf={bonds}, jfastw=4 /\n"
        f"&ewald order=6, dsum_tol=1e-7, nfft1={nx}, nfft2={ny}, nfft3={nz}, netfrc=0,\n"
        "  eedtbdns=20000, skinnb=0 /\n"
        "&debugf do_debugf=1, dumpfrc=1 /\n"
    )
    (folder / "forcedump.dat").unlink(missing_ok=True)
    call(["sander", "-O", "-p", prmtop, "-c", restart], folder)
    block = (folder / "mdout").read_text().partition(" NSTEP =")[2].partition("-----")[0]
    energies = re.findall(r"((?:1-4 )?[A-Z]+) += +(-?\d+\.\d+)", block)
    dump = (folder / "forcedump.dat").read_text()
    atoms, rows = int(dump.split(maxsplit=1)[0]), dump.partition("Total Force\n")[2].split("\n")
    forces = np.loadtxt(rows[:atoms]) * 10 * KCAL
    return {name: float(value) * KCAL for name, value in energies}, forces


def compare_files(
    folder: Path, prmtop: Path, restart: Path, flexible: bool = False, **psf: Any
) -> Result:
    """Compare with what we make of `prmtop`, or of the PSF that it was converted from.

    Args:
        folder: To work in.
        prmtop: What sander reads.
        restart: The positions and the box, for both.
        flexible: Whether to have no constraints, even in water.
        psf: The arguments `topology` and `params` of `read_input`, if we are to read those.
    """
    loaded = mlx_md.read_input(
        coordinates=folder / restart,
        cutoff=CUTOFF,
        lj_modifier="none",
        tail_correction=True,
        ewald_tolerance=2e-6,
        constraints="none" if flexible else "hbonds",
        flexible_water=flexible,
        **(psf or {"topology": folder / prmtop}),
    )
    energies, forces = sander(folder, prmtop, restart, loaded.system.box, flexible)
    terms = {
        name: (sum(energies.get(part, 0.0) for part in theirs), ours)
        for name, (theirs, ours) in _TERMS.items()
    }
    return compare(loaded.system, loaded.positions, forces, terms)

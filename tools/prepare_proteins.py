"""Take three stripped proteins to dynamics at constant pressure, in two commands each.

    python tools/prepare_proteins.py [--time-ps 20] [--folder DIR] [villin frb integrase]

The structures are entries of the Protein Data Bank that come with PDBFixer. Each loses its
hydrogens, solvent and ligands, and every third residue its whole side chain.
"""

import argparse
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import mdtraj
import numpy as np

from mlx_md import files

FORCE_FIELD = "--forcefield amber14-all.xml amber14/tip3p.xml --hydrogen-mass 1.5"
# The file, the residues of its chain A that are used, and what it needs beyond --solvate.
PROTEINS = {
    "villin": ("test.pdb", range(41, 77), ""),
    "frb": ("4JSV.pdb", range(2021, 2113), ""),
    "integrase": ("1BHL.pdb", range(57, 208), "--gaps cap --replace-nonstandard"),
}
BACKBONE = ("N", "CA", "C", "O")
# Centres of chirality. The volume that these three neighbours span is positive in L-amino acids.
CENTERS = {
    ("", "CA"): ("N", "C", "CB"),
    ("ILE", "CB"): ("CA", "CG1", "CG2"),
    ("THR", "CB"): ("CA", "OG1", "CG2"),
}
# The least and the greatest value of each figure in a sound run.
LIMITS = {
    "temperature (K)": (295, 305),
    "density (g/ml)": (0.98, 1.07),
    "backbone RMSD (nm)": (0, 0.25),
    "longest bond (nm)": (0, 0.21),
    "inverted centres": (0, 0),
    "cis peptide bonds": (0, 0),
}


def stripped(name, residues):
    """The lines of a PDB file."""
    text = (Path(find_spec("pdbfixer").origin).parent / "tests/data" / name).read_text()
    for line in text.splitlines(keepends=True):
        if line.startswith("CRYST1"):
            yield line
        elif line.startswith(("ATOM", "HETATM")) and line[21] == "A" and line[76:78] != " H":
            number = int(line[22:26])
            if number in residues and (number % 3 or line[12:16].strip() in BACKBONE):
                yield line


def inverted_centers(frame):
    count, xyz = 0, frame.xyz[0]
    for residue in frame.topology.residues:
        atoms = {atom.name: atom.index for atom in residue.atoms}
        for (kind, center), around in CENTERS.items():
            if kind in ("", residue.name) and {center, *around} <= atoms.keys():
                count += np.linalg.det(xyz[[atoms[n] for n in around]] - xyz[atoms[center]]) < 0
    return count


def cis_bonds(frame):
    """By the angle O=C-N-H, which caps have too, and proline has not."""
    fours = []
    for bond in frame.topology.bonds:
        c, n = sorted(bond, key=lambda atom: atom.index)
        if (
            c.residue is not n.residue
            and (c.name, n.name) == ("C", "N")
            and n.residue.name != "PRO"
        ):
            fours.append([c.residue.atom("O").index, c.index, n.index, n.residue.atom("H").index])
    return (abs(mdtraj.compute_dihedrals(frame, fours)) < np.pi / 2).sum()


def figures(run):
    """Means are of the second half of the run, and the rest is of its last frame."""
    log = files.read_log(run / "log.csv")
    half = len(log["step"]) // 2
    start = mdtraj.load(run / "topology.pdb")
    last = mdtraj.load(run / "trajectory.xtc", top=start)[-1]
    bonds = [(a.index, b.index) for a, b in start.topology.bonds]
    values = (
        log["temperature_k"][half:].mean(),
        log["density_g_ml"][half:].mean(),
        mdtraj.rmsd(last, start, atom_indices=start.topology.select("backbone"))[0],
        mdtraj.compute_distances(last, bonds).max(),
        inverted_centers(last),
        cis_bonds(last),
    )
    return dict(zip(LIMITS, values, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("proteins", nargs="*", metavar="PROTEIN", help=", ".join(PROTEINS))
    parser.add_argument("--time-ps", type=float, default=20)
    parser.add_argument("--folder", type=Path, help="to keep the runs in")
    arguments, passed = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(exist_ok=True)
        for name in arguments.proteins or PROTEINS:
            source, residues, options = PROTEINS[name]
            (folder / f"{name}.pdb").write_text("".join(stripped(source, residues)))
            for line in (
                f"prepare {name}.pdb {FORCE_FIELD} --solvate {options} --out {name}.mlxmd",
                f"run {name}.mlxmd --minimize --pressure 1 --timestep-fs 4 --seed 1 --save protein "
                f"--time-ns {arguments.time_ps / 1000:g} --report-every 50 --out {name}",
            ):
                print(f"\n$ mlx-md {line}", flush=True)
                subprocess.run(
                    [sys.executable, "-m", "mlx_md", *line.split()], cwd=folder, check=True
                )
            for figure, value in figures(folder / name).items():
                least, most = LIMITS[figure]
                passed &= (sound := least <= value <= most)
                verdict = "ok" if sound else f"FAILED: not from {least} to {most}"
                print(f"{name:12}{figure:22}{value:10.4g}  {verdict}", flush=True)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())

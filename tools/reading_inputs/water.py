"""AMBER, CHARMM, PDB and mmCIF files of any number of TIP3P molecules, in a box of 22 nm."""

from typing import Any

import numpy as np

NAMES = ("O", "H1", "H2")
CHARGES, MASSES = (-0.834, 0.417, 0.417), (15.9994, 1.008, 1.008)
SHAPE = np.array([[0, 0, 0], [0.957, 0, 0], [-0.24, 0.927, 0]])  # angstroms, as are all here
CELL = (220, 220, 220, 90, 90, 90)
PARAMETERS = """* water
*
BONDS
OT HT 450 0.9572
ANGLES
HT OT HT 55 104.52
NONBONDED
OT 0 -0.1521 1.7682
HT 0 -0.046 0.2245
END
"""


def positions(waters: int) -> Any:
    centers = 3.1 * np.column_stack(np.unravel_index(np.arange(waters), (waters, 70, 70))) + 1
    return (centers[:, None] + SHAPE).reshape(-1, 3)


def rows(values: Any, form: str, count: int) -> str:
    words = [form % value for value in np.ravel(values).tolist()]
    return "\n".join("".join(words[n : n + count]) for n in range(0, len(words), count)) + "\n"


def pdb(waters: int) -> str:
    lines = [
        f"HETATM{(n + 1) % 100000:5}  {NAMES[n % 3]:3} HOH A{(n // 3 + 1) % 10000:4}    "
        f"{x:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00           {NAMES[n % 3][0]}"
        for n, (x, y, z) in enumerate(positions(waters).tolist())
    ]
    cell = "CRYST1{:9.3f}{:9.3f}{:9.3f}{:7.2f}{:7.2f}{:7.2f} P 1".format(*CELL)
    return "\n".join([cell, *lines, "END\n"])


def mmcif(waters: int) -> str:
    cell = "length_a length_b length_c angle_alpha angle_beta angle_gamma"
    columns = "group_PDB id type_symbol label_atom_id label_comp_id label_asym_id label_seq_id"
    lines = ["data_water", *(f"_cell.{n} {v}" for n, v in zip(cell.split(), CELL, strict=True))]
    lines += ["loop_", *(f"_atom_site.{n}" for n in f"{columns} Cartn_x Cartn_y Cartn_z".split())]
    lines += [
        f"HETATM {n + 1} {NAMES[n % 3][0]} {NAMES[n % 3]} HOH A {n // 3 + 1} "
        f"{x:.3f} {y:.3f} {z:.3f}"
        for n, (x, y, z) in enumerate(positions(waters).tolist())
    ]
    return "\n".join([*lines, "#\n"])


def psf(waters: int) -> str:
    atoms = "".join(
        f"{n + 1:10} SOLV     {n // 3 + 1:<8} TIP3     {NAMES[n % 3]:8} {NAMES[n % 3][0]}T     "
        f"{CHARGES[n % 3]:10.6f} {MASSES[n % 3]:13.4f} 0\n"
        for n in range(3 * waters)
    )
    first = 3 * np.arange(waters)[:, None]
    return (
        f"PSF EXT\n\n 1 !NTITLE\n* water\n\n{3 * waters:10} !NATOM\n{atoms}\n"
        f"{2 * waters:10} !NBOND\n{rows(np.add(first, [1, 2, 1, 3]), '%10d', 8)}\n"
        f"{waters:10} !NTHETA\n{rows(np.add(first, [2, 1, 3]), '%10d', 9)}\n"
        " 0 !NPHI\n\n\n 0 !NIMPHI\n\n\n"
    )


def prmtop(waters: int) -> str:
    atoms, first = 3 * waters, 3 * np.arange(waters)[:, None]
    sections = {
        "POINTERS": [atoms, 2, atoms, *[0] * 7, 4 * waters, waters, 0, 0, 0, 2, 0, 0, 2, *[0] * 12],
        "ATOM_NAME": NAMES * waters,
        "CHARGE": 18.2223 * np.tile(CHARGES, waters),
        "ATOMIC_NUMBER": (8, 1, 1) * waters,
        "MASS": MASSES * waters,
        "ATOM_TYPE_INDEX": (1, 2, 2) * waters,
        "NUMBER_EXCLUDED_ATOMS": (2, 1, 1) * waters,
        "NONBONDED_PARM_INDEX": [1, 2, 2, 3],
        "RESIDUE_LABEL": ["WAT"] * waters,
        "RESIDUE_POINTER": first + 1,
        "BOND_FORCE_CONSTANT": [553.0, 553.0],
        "BOND_EQUIL_VALUE": [0.9572, 1.5136],
        "LENNARD_JONES_ACOEF": [581935.564, 0, 0],
        "LENNARD_JONES_BCOEF": [594.825035, 0, 0],
        "BONDS_INC_HYDROGEN": first * ([3, 3, 0] * 3) + [0, 3, 1, 0, 6, 1, 3, 6, 2],
        "EXCLUDED_ATOMS_LIST": first * [1, 1, 1, 0] + [2, 3, 3, 0],
        "AMBER_ATOM_TYPE": ("OW", "HW", "HW") * waters,
    }
    forms = {"U": ("20a4", "%-4s", 20), "i": ("10I8", "%8d", 10), "f": ("5E16.8", "%16.8E", 5)}
    text = ["%VERSION  VERSION_STAMP = V0001.000\n%FLAG TITLE\n%FORMAT(20a4)\nwater\n"]
    for name, values in sections.items():
        fortran, form, count = forms[np.asarray(values).dtype.kind]
        text.append(f"%FLAG {name}\n%FORMAT({fortran})\n{rows(values, form, count)}")
    return "".join(text)


def restart(waters: int) -> str:
    return f"water\n{3 * waters}\n{rows(positions(waters), '%12.7f', 6)}{rows(CELL, '%12.7f', 6)}"

"""Small molecules as a PSF or a prmtop, with every kind of section that the readers take."""

import numpy as np

from input_samples import fortran_rows, prmtop_text

# A chain of five atoms, and no two of its lengths or angles alike. In angstroms.
CHAIN = np.array(
    [[0, 0, 0], [1.5, 0.1, 0], [2.1, 1.4, 0.2], [3.4, 1.6, 1.1], [4.6, 0.7, 0.9]], dtype=float
)
BONDS = [(1, 2), (2, 3), (3, 4), (4, 5)]
CHARGES = [0.3, -0.2, 0.1, -0.6, 0.4]
GRID = np.arange(16.0).reshape(4, 4) ** 2 / 100
PRM = f"""* toy
*
BONDS
A B 220 1.5
B C 200 1.4
C D 210 1.6
D E 230 1.3
ANGLES
A B C 50 112 20 2.4
B C D 40 109
C D E 30 120
DIHEDRALS
A B C D 0.7 3 0
X C D X 0.2 2 180
IMPROPER
B X X D 9 0 30
CMAP
A B C D B C D E 4
{fortran_rows(GRID.flat, " %g", 5)}
NONBONDED nbxmod 5 atom cdiel -
  e14fac 1.0
A 0 -0.10 2.2 0 -0.01 1.9
B 0 -0.15 1.2
C 0 -0.12 1.5
D 0 -0.20 1.7
E 0 -0.05 1.0
LP 0 0 0
END
"""


def psf(atoms=None, bonds=BONDS, flags="EXT CMAP", tail="", **terms):
    """`atoms` are (name, type, charge, mass), and the chain's by default, with all of its terms."""
    if atoms is None:
        atoms = chain_atoms()
        terms = {
            "NTHETA": [(1, 2, 3), (2, 3, 4), (3, 4, 5)],
            "NPHI": [(1, 2, 3, 4), (2, 3, 4, 5)],
            "NIMPHI": [(2, 1, 3, 4)],
            "NCRTERM": [(1, 2, 3, 4, 2, 3, 4, 5)],
        } | terms
    text = f"PSF {flags}\n\n 1 !NTITLE\n* toy\n\n{len(atoms):10d} !NATOM\n"
    for number, atom in enumerate(atoms, 1):
        text += "{:10d} SEG      7        MOL      {:8} {:6} {:10.6f} {:10.4f} 0\n".format(
            number, *atom
        )
    for name, rows in ({"NBOND": bonds, "NTHETA": [], "NPHI": [], "NIMPHI": []} | terms).items():
        text += f"\n{len(rows):10d} !{name}\n{fortran_rows(np.ravel(rows), '%10d', 8)}"
    return f"{text}\n{tail}"


def chain_atoms():
    return [(f"C{n + 1}", "ABCDE"[n], charge, 12.011) for n, charge in enumerate(CHARGES)]


def lone_pair_psf(hosts, values, by_mass="F"):
    """The chain, with a heavy third atom, and a sixth that is a lone pair bonded to its host."""
    atoms = [*chain_atoms(), ("LP1", "LP", 0.05, 0)]
    atoms[2] = "S3", "C", 0.1, 32.06
    numbers = " ".join(map(str, values))
    tail = f" 1 {len(hosts) + 1} !NUMLP NUMLPH\n {len(hosts)} 1 {by_mass} {numbers}\n"
    tail += fortran_rows([6, *hosts], "%10d", 8)
    return psf(atoms, [*BONDS, *((host, 6) for host in hosts[:1])], tail=tail)


def prmtop(**changes):
    """The chain, with two atom types. A change to None takes a section out."""
    sections = {
        "ATOM_NAME": ["C1", "C2", "C3", "C4", "C5"],
        "CHARGE": 18.2223 * np.array(CHARGES),
        "MASS": [12.01] * 5,
        "ATOM_TYPE_INDEX": [1, 1, 1, 2, 2],
        "NONBONDED_PARM_INDEX": [1, 2, 2, 3],
        "RESIDUE_LABEL": ["MOL"],
        "RESIDUE_POINTER": [1],
        "BOND_FORCE_CONSTANT": [300.0],
        "BOND_EQUIL_VALUE": [1.5],
        "ANGLE_FORCE_CONSTANT": [40.0],
        "ANGLE_EQUIL_VALUE": [1.9],
        "DIHEDRAL_FORCE_CONSTANT": [0.5, 0.25],
        "DIHEDRAL_PERIODICITY": [3.0, 2.0],
        "DIHEDRAL_PHASE": [0.0, 3.141594],
        "SCEE_SCALE_FACTOR": [1.0, 1.25],
        "SCNB_SCALE_FACTOR": [1.0, 4.0],
        "LENNARD_JONES_ACOEF": [9e5, 7e5, 6e5],
        "LENNARD_JONES_BCOEF": [600.0, 500.0, 550.0],
        "BONDS_INC_HYDROGEN": [],
        "BONDS_WITHOUT_HYDROGEN": [0, 3, 1, 3, 6, 1, 6, 9, 1, 9, 12, 1],
        "ANGLES_INC_HYDROGEN": [],
        "ANGLES_WITHOUT_HYDROGEN": [0, 3, 6, 1, 3, 6, 9, 1, 6, 9, 12, 1],
        "DIHEDRALS_INC_HYDROGEN": [],
        "DIHEDRALS_WITHOUT_HYDROGEN": [0, 3, 6, 9, 1, 0, 3, -6, 9, 2, 3, 6, 9, 12, 2],
        "HBOND_ACOEF": [],
        "HBOND_BCOEF": [],
        "AMBER_ATOM_TYPE": ["CT"] * 5,
    } | changes
    sections = {name: values for name, values in sections.items() if values is not None}
    pointers = np.zeros(31, int)
    for place, (name, size) in {
        0: ("MASS", 1),
        2: ("BONDS_INC_HYDROGEN", 3),
        4: ("ANGLES_INC_HYDROGEN", 4),
        11: ("RESIDUE_LABEL", 1),
        12: ("BONDS_WITHOUT_HYDROGEN", 3),
        13: ("ANGLES_WITHOUT_HYDROGEN", 4),
        14: ("DIHEDRALS_WITHOUT_HYDROGEN", 5),
        15: ("BOND_EQUIL_VALUE", 1),
        16: ("ANGLE_EQUIL_VALUE", 1),
        17: ("DIHEDRAL_PHASE", 1),
        19: ("HBOND_ACOEF", 1),
    }.items():
        pointers[place] = len(sections[name]) // size
    pointers[1] = 2
    return prmtop_text({"POINTERS": pointers} | sections)


CHAMBER = {
    "CTITLE": ["toy"],
    "CHARGE": 332.0716**0.5 * np.array(CHARGES),
    "SCEE_SCALE_FACTOR": None,
    "SCNB_SCALE_FACTOR": None,
    "CHARMM_UREY_BRADLEY_COUNT": [1, 1],
    "CHARMM_UREY_BRADLEY": [1, 3, 1],
    "CHARMM_UREY_BRADLEY_FORCE_CONSTANT": [20.0],
    "CHARMM_UREY_BRADLEY_EQUIL_VALUE": [2.4],
    "CHARMM_NUM_IMPROPERS": [1],
    "CHARMM_IMPROPERS": [2, 1, 3, 4, 1],
    "CHARMM_NUM_IMPR_TYPES": [1],
    "CHARMM_IMPROPER_FORCE_CONSTANT": [9.0],
    "CHARMM_IMPROPER_PHASE": [np.pi / 6],
    "LENNARD_JONES_14_ACOEF": [1e4, 2e4, 3e4],
    "LENNARD_JONES_14_BCOEF": [10.0, 20.0, 30.0],
    "CHARMM_CMAP_COUNT": [1, 1],
    "CHARMM_CMAP_RESOLUTION": [4],
    "CHARMM_CMAP_PARAMETER_01": GRID.ravel(),
    "CHARMM_CMAP_INDEX": [1, 2, 3, 4, 5, 1],
}


def pairs_in(array):
    """Counting from 1, as the files do."""
    return sorted(tuple(sorted(pair)) for pair in (np.asarray(array) + 1).tolist())

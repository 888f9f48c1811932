"""One small box of TIP3P water, written in every format that mlx-md reads."""

import io
from pathlib import Path

import numpy as np
import openmm
from openmm import app
from scipy.io import netcdf_file
from scipy.spatial.transform import Rotation

WATERS = 27
ATOMS = 3 * WATERS
EDGE = 2.1
NAMES = ["O", "H1", "H2"] * WATERS
AMBER_VELOCITY = 2.0455  # nm/ps in one angstrom per AMBER unit of time


def _positions():
    shape = np.array([[0, 0, 0], [0.09572, 0, 0], [-0.023999, 0.092663, 0]])
    centres = np.indices((3, 3, 3)).reshape(3, -1).T * 0.45 + 0.02
    turns = Rotation.random(WATERS, random_state=1).as_matrix()
    return np.round((centres[:, None] + shape @ turns).reshape(-1, 3), 3)


POSITIONS = _positions()
VELOCITIES = np.round(np.random.default_rng(2).normal(size=(ATOMS, 3)), 4)


def save(folder, name, text):
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def pdb(positions=POSITIONS, *, cell=(21, 21, 21, 90, 90, 90), water="HOH", serial=str):
    lines = ["CRYST1{:9.3f}{:9.3f}{:9.3f}{:7.2f}{:7.2f}{:7.2f} P 1".format(*cell)] if cell else []
    for n, (x, y, z) in enumerate(10 * positions):
        lines.append(
            f"ATOM  {serial(n + 1):>5}  {NAMES[n]:<3} {water:<4}A{n // 3 + 1:4d}    "
            f"{x:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00           {NAMES[n][0]}"
        )
    return "\n".join([*lines, "END", ""])


def mmcif():
    file, text = app.PDBFile(io.StringIO(pdb())), io.StringIO()
    app.PDBxFile.writeFile(file.topology, file.positions, text)
    return text.getvalue()


def gro(positions=POSITIONS, velocities=None, *, decimals=3, box=(EDGE,) * 3):
    lines = ["water", f"{len(positions):5d}"]
    for n, row in enumerate(positions):
        line = f"{n // 3 + 1:5d}SOL  {NAMES[n]:>5}{n + 1:5d}"
        line += "".join(f"{x:{decimals + 5}.{decimals}f}" for x in row)
        if velocities is not None:
            line += "".join(f"{v:{decimals + 5}.{decimals + 1}f}" for v in velocities[n])
        lines.append(line)
    return "\n".join([*lines, "".join(f"{x:10.5f}" for x in box), ""])


def fortran_rows(values, form, count):
    values = list(values)
    rows = [values[n : n + count] for n in range(0, len(values), count)] or [[]]
    return "".join("".join(form % value for value in row) + "\n" for row in rows)


def amber_restart(positions=POSITIONS, velocities=None, cell=(21, 21, 21, 90, 90, 90)):
    text = f"water\n{len(positions):5d}\n" + fortran_rows(10 * positions.ravel(), "%12.7f", 6)
    if velocities is not None:
        text += fortran_rows(velocities.ravel() / AMBER_VELOCITY, "%12.7f", 6)
    return text + (fortran_rows(cell, "%12.7f", 6) if cell else "")


def netcdf_restart(path, velocities=None, cell=(21, 21, 21, 90, 90, 90), scale=20.455):
    with netcdf_file(path, "w", version=2) as file:
        file.Conventions = "AMBERRESTART"
        file.createDimension("atom", ATOMS)
        file.createDimension("spatial", 3)
        file.createVariable("coordinates", "d", ("atom", "spatial"))[:] = 10 * POSITIONS
        if velocities is not None:
            variable = file.createVariable("velocities", "d", ("atom", "spatial"))
            variable[:] = 10 * velocities / (scale or 1)
            if scale:
                variable.scale_factor = np.float64(scale)
        if cell:
            file.createVariable("cell_lengths", "d", ("spatial",))[:] = cell[:3]
            file.createVariable("cell_angles", "d", ("spatial",))[:] = cell[3:]
    return path


def charmm_crd(positions=POSITIONS, extended=False):
    head = f"* water\n*\n{ATOMS:10d}  EXT\n" if extended else f"* water\n*\n{ATOMS:5d}\n"
    form = "%5d%5d %-4s %-4s%10.5f%10.5f%10.5f %-4s %-4d%10.5f\n"
    if extended:
        form = "%10d%10d  %-8s  %-8s%20.10f%20.10f%20.10f  %-8s  %-8d%20.10f\n"
    return head + "".join(
        form % (n + 1, n // 3 + 1, "TIP3", NAMES[n], *row, "SOLV", n // 3 + 1, 0)
        for n, row in enumerate(10 * positions)
    )


def charmm_restart(positions=POSITIONS, shape=((21, 0, 0), (0, 21, 0), (0, 0, 21))):
    """As the leapfrog integrator writes it."""

    def block(values):
        return fortran_rows(np.ravel(values), "%22.15E", 3).replace("E", "D")

    return (
        "REST    37     1  CUBI\n\n       1 !NTITLE followed by title\n* water\n\n"
        f" !CRYSTAL PARAMETERS\n{block(np.array(shape)[np.tril_indices(3)])}\n"
        f" !NATOM,NPRIV,NSTEP,NSAVC,NSAVV,JHSTRT\n {ATOMS} 0 0 0 0 0\n\n !ENERGIES and STATISTICS\n"
        f"\n !XOLD, YOLD, ZOLD\n{block(10 * positions)}"
        f"\n !VX, VY, VZ\n{block(10 * VELOCITIES * 0.04888821)}"
        f"\n !X, Y, Z\n{block(10 * VELOCITIES * 0.002)}"
    )


def prmtop(box=(90, 25, 25, 25)):
    first = 9 * np.arange(WATERS)[:, None]
    bonds = first * [1, 1, 0, 1, 1, 0, 1, 1, 0] + [0, 3, 1, 0, 6, 1, 3, 6, 2]
    excluded = first // 3 * [1, 1, 1, 0] + [2, 3, 3, 0]
    pointers = [ATOMS, 2, ATOMS, *[0] * 7, 4 * WATERS, WATERS, 0, 0, 0, 2, 0, 0, 2, *[0] * 8]
    sections = {
        "POINTERS": [*pointers, int(bool(box)), 3, 0, 0],
        "ATOM_NAME": NAMES,
        "CHARGE": np.tile([-0.834, 0.417, 0.417], WATERS) * 18.2223,
        "ATOMIC_NUMBER": [8, 1, 1] * WATERS,
        "MASS": [15.9994, 1.008, 1.008] * WATERS,
        "ATOM_TYPE_INDEX": [1, 2, 2] * WATERS,
        "NUMBER_EXCLUDED_ATOMS": [2, 1, 1] * WATERS,
        "NONBONDED_PARM_INDEX": [1, 2, 2, 3],
        "RESIDUE_LABEL": ["WAT"] * WATERS,
        "RESIDUE_POINTER": range(1, ATOMS, 3),
        "BOND_FORCE_CONSTANT": [553.0, 553.0],
        "BOND_EQUIL_VALUE": [0.9572, 1.5139],
        "LENNARD_JONES_ACOEF": [581935.564, 0, 0],
        "LENNARD_JONES_BCOEF": [594.825035, 0, 0],
        "BONDS_INC_HYDROGEN": bonds.ravel(),
        "EXCLUDED_ATOMS_LIST": excluded.ravel(),
        "AMBER_ATOM_TYPE": ["OW", "HW", "HW"] * WATERS,
    }
    for name in (
        "BONDS_WITHOUT_HYDROGEN ANGLES_INC_HYDROGEN ANGLES_WITHOUT_HYDROGEN ANGLE_FORCE_CONSTANT",
        "ANGLE_EQUIL_VALUE DIHEDRALS_INC_HYDROGEN DIHEDRALS_WITHOUT_HYDROGEN DIHEDRAL_PHASE",
        "DIHEDRAL_FORCE_CONSTANT DIHEDRAL_PERIODICITY HBOND_ACOEF HBOND_BCOEF",
    ):
        sections |= {word: [] for word in name.split()}
    if box:
        sections["BOX_DIMENSIONS"] = np.array(box, float)
    sections["RADII"] = [1.5, 0.8, 0.8] * WATERS
    return prmtop_text(sections)


def prmtop_text(sections):
    forms = {"U": ("20a4", "%-4s", 20), "i": ("10I8", "%8d", 10), "f": ("5E16.8", "%16.8E", 5)}
    text = "%VERSION  VERSION_STAMP = V0001.000\n%FLAG TITLE\n%FORMAT(20a4)\nwater\n"
    for name, values in sections.items():
        fortran, form, count = forms[np.array(values).dtype.kind]
        text += f"%FLAG {name}\n%FORMAT({fortran})\n{fortran_rows(values, form, count)}"
    return text


def psf():
    kinds = [("OT", -0.834, 15.9994), ("HT", 0.417, 1.008), ("HT", 0.417, 1.008)] * WATERS
    atoms = "".join(
        f"{n + 1:8d} SOLV {n // 3 + 1:<4d} TIP3 {NAMES[n]:<4} {kind:<4} {charge} {mass} 0\n"
        for n, (kind, charge, mass) in enumerate(kinds)
    )
    first = 3 * np.arange(WATERS)[:, None]
    bonds, angles = first + np.array([1, 2, 1, 3]), first + np.array([2, 1, 3])
    return (
        f"PSF\n\n       1 !NTITLE\n* water\n\n{ATOMS:8d} !NATOM\n{atoms}\n"
        f"{2 * WATERS:8d} !NBOND: bonds\n{fortran_rows(bonds.flat, '%8d', 8)}\n"
        f"{WATERS:8d} !NTHETA: angles\n{fortran_rows(angles.flat, '%8d', 9)}\n"
        "       0 !NPHI: dihedrals\n\n\n       0 !NIMPHI: impropers\n\n\n"
    )


RTF = "* types\n*\n36 1\nMASS -1 HT 1.008 H\nMASS -1 OT 15.9994 O\nRESI TIP3 0.0\nEND\n"
PRM = """* water, by Jørgensen's numbers
*
BONDS
HT OT 450.0 0.9572 ! in Å
ANGLES
HT OT HT 55.0 104.52
NONBONDED nbxmod 5 -
cutnb 14.0 e14fac 1.0
OT 0.0 -0.1520 1.7683
HT 0.0 0.0 0.2245
END
"""
STREAM = f"* water\n*\nread rtf card append\n{RTF}\nread para card flex append\n{PRM}\nreturn\n"

FORCEFIELD_ITP = """[ defaults ]
1 2 yes 0.5 0.8333
[ atomtypes ]
OW 8 15.9994 0 A 0.315075 0.635968 ; σ in nm
HW 1 1.008 0 A 0 0
"""  # noqa: RUF001
WATER_ITP = """[ moleculetype ]
SOL 2
[ atoms ]
1 OW 1 SOL OW 1 -0.834
2 HW 1 SOL HW1 1 0.417
3 HW 1 SOL HW2 1 0.417
#ifdef FLEXIBLE
[ bonds ]
1 2 1 0.09572 502416
1 3 1 0.09572 502416
[ angles ]
2 1 3 1 104.52 628.02
#else
[ settles ]
1 1 0.09572 0.15139
[ exclusions ]
1 2 3
2 1 3
3 1 2
#endif
#ifdef POSRES
[ position_restraints ]
1 1 1000 1000 1000
#endif
"""
MOLECULES = f"[ system ]\nwater\n[ molecules ]\nSOL {WATERS}\n"
TOP = FORCEFIELD_ITP + WATER_ITP + MOLECULES


def openmm_system(**options):
    topology = app.PDBFile(io.StringIO(pdb())).topology
    return app.ForceField("tip3p.xml").createSystem(topology, app.PME, **options)


def reference_context(system):
    platform = openmm.Platform.getPlatformByName("Reference")
    return openmm.Context(system, openmm.VerletIntegrator(0.001), platform)


def reference_energy(loaded):
    context = reference_context(loaded.openmm_system)
    context.setPositions(loaded.positions)
    return context.getState(energy=True).getPotentialEnergy()._value

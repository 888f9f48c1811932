"""A toy bilayer with a solute, in the files and with the protocol that CHARMM-GUI gives GROMACS."""

import itertools
from pathlib import Path

import numpy as np

LIPIDS, LIPID_ATOMS, SOLUTE_ATOMS = 32, 6, 3
BOX = (2.6, 2.6, 3.0)
# The force constants of each stage: backbone, side chain, lipid head along z, lipid dihedral.
CONSTANTS = [
    (4000, 2000, 1000, 1000),
    (4000, 2000, 1000, 1000),
    (2000, 1000, 400, 400),
    (1000, 500, 400, 200),
    (500, 200, 200, 200),
    (200, 50, 40, 100),
    (50, 0, 0, 0),
]
STAGES = [
    "step6.0_minimization",
    *(f"step6.{n}_equilibration" for n in range(1, 7)),
    "step7_production",
]

_FORCE_FIELD = """[ defaults ]
1 2 yes 1.0 1.0
[ atomtypes ]
CH 6 14.027 0 A 0.35 0.4
HC 1 1.008 0 A 0.1 0.1
OT 8 15.9994 0 A 0.315 0.636
HT 1 1.008 0 A 0.04 0.19
[ bondtypes ]
CH CH 1 0.153 200000
CH HC 1 0.11 260000
[ angletypes ]
CH CH CH 5 112 480 0.256 9000
CH CH HC 5 110 220 0.218 18000
[ dihedraltypes ]
X CH CH X 9 0 0.8 3
"""
_LIPID = """[ moleculetype ]
LIP 3
[ atoms ]
1 CH 1 LIP C1 1 -0.2
2 CH 1 LIP C2 2 0
3 CH 1 LIP C3 3 0
4 CH 1 LIP C4 4 0
5 CH 1 LIP C5 5 0
6 HC 1 LIP H1 6 0.2
[ bonds ]
1 2 1
2 3 1
3 4 1
4 5 1
1 6 1
[ angles ]
1 2 3 5
2 3 4 5
3 4 5 5
2 1 6 5
[ dihedrals ]
1 2 3 4 9
2 3 4 5 9
#ifdef POSRES
[ position_restraints ]
1 1 0.0 0.0 POSRES_FC_LIPID
#endif
#ifdef DIHRES
[ dihedral_restraints ]
1 2 3 4 1 170.0 2.5 DIHRES_FC
#endif
"""
_SOLUTE = """[ moleculetype ]
PROA 3
[ atoms ]
1 CH 1 SLT CA 1 0
2 CH 1 SLT CB 2 0
3 CH 1 SLT CG 3 0
[ bonds ]
1 2 1
2 3 1
[ angles ]
1 2 3 5
#ifdef POSRES
[ position_restraints ]
1 1 POSRES_FC_BB POSRES_FC_BB POSRES_FC_BB
3 1 POSRES_FC_SC POSRES_FC_SC POSRES_FC_SC
#endif
#ifdef NOE
[ distance_restraints ]
1 3 1 0 1 0.1 0.2 0.3 1.0
#endif
"""
_WATER = """[ moleculetype ]
TIP3 2
[ atoms ]
1 OT 1 TIP3 OH2 1 -0.834
2 HT 1 TIP3 H1 2 0.417
3 HT 1 TIP3 H2 3 0.417
#ifdef FLEXIBLE
[ bonds ]
1 2 1 0.09572 376560
1 3 1 0.09572 376560
[ angles ]
2 1 3 1 104.52 460
#else
[ settles ]
1 1 0.09572 0.15139
[ exclusions ]
1 2 3
2 1 3
3 1 2
#endif
"""
FORCES = """cutoff-scheme           = Verlet
nstlist                 = 20
rlist                   = 1.2
vdwtype                 = Cut-off
vdw-modifier            = Force-switch
rvdw_switch             = 1.0
rvdw                    = 1.2
coulombtype             = PME
rcoulomb                = 1.2
;
constraints             = h-bonds
constraint_algorithm    = LINCS
"""
_DYNAMICS = """integrator              = md
dt                      = {dt}
nsteps                  = {steps}
nstxout-compressed      = 5
nstcalcenergy           = 5
nstenergy               = 5
nstlog                  = 1000
;
tcoupl                  = v-rescale
tc_grps                 = SOLU MEMB SOLV
tau_t                   = 1.0 1.0 1.0
ref_t                   = 303.15 303.15 303.15
;
nstcomm                 = 100
comm_mode               = linear
comm_grps               = SOLU_MEMB SOLV
"""
_NEW_VELOCITIES = "gen-vel = yes\ngen-temp = 303.15\ngen-seed = -1\n"
_PRESSURE = """pcoupl                  = C-rescale
pcoupltype              = semiisotropic
tau_p                   = 5.0
compressibility         = 4.5e-5  4.5e-5
ref_p                   = 1.0     1.0
refcoord_scaling        = com
"""


def write_membrane(steps=30):
    """In the present folder: topol.top, step5_input.gro, index.ndx and each stage's mdp file."""
    atoms, waters = _atoms()
    Path("toppar").mkdir()
    parts = {"forcefield": _FORCE_FIELD, "PROA": _SOLUTE, "LIP": _LIPID, "TIP3": _WATER}
    for name, text in parts.items():
        Path(f"toppar/{name}.itp").write_text(text)
    includes = "".join(f'#include "toppar/{name}.itp"\n' for name in parts)
    molecules = f"[ molecules ]\nPROA 1\nLIP {LIPIDS}\nTIP3 {waters}\n"
    Path("topol.top").write_text(f"{includes}[ system ]\nToy\n{molecules}")
    lines = [
        f"{residue:5}{kind:<5}{name:>5}{n:5}{x:8.3f}{y:8.3f}{z:8.3f}"
        for n, (residue, kind, name, (x, y, z)) in enumerate(atoms, 1)
    ]
    box = "".join(f"{length:10.5f}" for length in BOX)
    Path("step5_input.gro").write_text("\n".join(["Toy", str(len(atoms)), *lines, box, ""]))

    dry = SOLUTE_ATOMS + LIPIDS * LIPID_ATOMS
    groups = {"SOLU": (0, SOLUTE_ATOMS), "MEMB": (SOLUTE_ATOMS, dry), "SOLV": (dry, len(atoms))}
    groups |= {"SOLU_MEMB": (0, dry), "SYSTEM": (0, len(atoms))}
    numbers = {k: "\n".join(map(str, range(a + 1, b + 1))) for k, (a, b) in groups.items()}
    Path("index.ndx").write_text("".join(f"[ {k} ]\n{text}\n" for k, text in numbers.items()))

    for n, stage in enumerate(STAGES):
        text = FORCES
        if n < len(CONSTANTS):
            macros = "-DPOSRES -DPOSRES_FC_BB={:.1f} -DPOSRES_FC_SC={:.1f} -DPOSRES_FC_LIPID={:.1f}"
            text += f"define = {macros} -DDIHRES -DDIHRES_FC={{:.1f}}\n".format(*CONSTANTS[n])
        if n == 0:
            text += "integrator = steep\nemtol = 1000.0\nnsteps = 5000\n"
        else:
            text += _DYNAMICS.format(dt=0.001 if n < 4 else 0.002, steps=steps)
            text += _NEW_VELOCITIES if n == 1 else "continuation = yes\n"
            text += _PRESSURE if n > 2 else ""
        Path(f"{stage}.mdp").write_text(text)


def _atoms():
    """Each one's residue number, residue name, name and position, and the count of waters."""
    chain = np.array([[0.085 * (n % 2), 0, -0.127 * n] for n in range(5)] + [[0.07, 0.04, 0.075]])
    solute = chain[:3] + np.array([0.3, 0.3, 1.6])
    molecules = [("SLT", ["CA", "CB", "CG"], solute)]
    for i, j, side in itertools.product(range(4), range(4), (1, -1)):
        head = np.array([0.65 * i, 0.65 * j, 1.5 + 0.7 * side])
        molecules.append(("LIP", ["C1", "C2", "C3", "C4", "C5", "H1"], head + side * chain))
    water = np.array([[0, 0, 0], [0.0757, 0.0586, 0], [-0.0757, 0.0586, 0]])
    for i, j, z in itertools.product(range(8), range(8), (0.15, 0.48, 2.52, 2.85)):
        oxygen = np.array([0.325 * i + 0.15, 0.325 * j + 0.15, z])
        molecules.append(("TIP3", ["OH2", "H1", "H2"], oxygen + np.roll(water, i + j, axis=1)))
    atoms = [
        (number, kind, name, position)
        for number, (kind, names, positions) in enumerate(molecules, 1)
        for name, position in zip(names, positions, strict=True)
    ]
    return atoms, len(molecules) - 1 - LIPIDS

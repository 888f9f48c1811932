"""OpenMM systems for the tests, and OpenMM's Reference platform as their oracle.

Each builder returns (openmm.System, openmm.app.Topology, float64 positions in nm). The system and
the positions are the caller's own copies; the topology is shared.
"""

import copy
import functools
import json
import os
import random
import warnings
from pathlib import Path

import numpy as np
import pytest

openmm = pytest.importorskip("openmm")
app = pytest.importorskip("openmm.app")
unit = openmm.unit

FOLDER = Path(os.environ.get("MLX_MD_CASES", Path(__file__).parents[4] / "shared" / "cases"))
DATA = Path(app.__file__).parent / "data"
NAMES = [
    "ala3_charmm36",
    "dhfr",
    "dhfr_charmm22",
    "dppc_bilayer",
    "ionic_liquid",
    "opc_water",
    "peptide_ff14ipq",
    "peptide_ff19sb",
    "trpzip_octahedron",
    "villin_charmm36",
]
DEFAULTS = {"nonbondedMethod": app.PME, "constraints": app.HBonds, "rigidWater": True}
# Boxes in OpenMM's reduced form, whose nearest images are a unit apart.
SHAPES = {
    "cube": np.eye(3),
    "dodecahedron": np.array([[2, 0, 0], [0, 2, 0], [1, 1, 2**0.5]]) / 2,
    "hexagonal dodecahedron": np.array([[6, 0, 0], [3, 27**0.5, 0], [3, 3**0.5, 24**0.5]]) / 6,
    "octahedron": np.array([[3, 0, 0], [1, 8**0.5, 0], [-1, 2**0.5, 6**0.5]]) / 3,
}


def load_case(name, **options):
    """A reference case. `options` go to `createSystem`, over PME, HBonds and the case's cutoff."""
    if not (FOLDER / name / "case.json").exists():
        pytest.skip(f"the reference case {name} is not in {FOLDER}")
    return _create(_read_case, (name,), options)


def water_box(edge_nm, model="tip3p", **options):
    """A cube of tip3p, spce, tip4pew or tip5p water. The cutoff is 0.9 nm, or as much as fits."""
    return _create(_fill_box, (edge_nm, model), options)


def peptide(forcefield=("amber99sb.xml", "tip3p.xml"), shape="cube", **options):
    """Five residues of villin in a 2.6 nm box of water. Neutral, and not equilibrated."""
    return _create(_solvate_peptide, (tuple(forcefield), shape), options)


def villin(forcefield=("amber14-all.xml", "amber14/tip3p.xml"), **options):
    """OpenMM's test.pdb: the villin headpiece in water, of 8,867 atoms."""
    return _create(_read_villin, (tuple(forcefield),), options)


def ions(positions, box, cutoff=0.9):
    """An openmm.System of Lennard-Jones particles with charges of 1 and -1 in turn."""
    system, force = openmm.System(), openmm.NonbondedForce()
    system.setDefaultPeriodicBoxVectors(*box.tolist())
    force.setNonbondedMethod(force.PME)
    force.setCutoffDistance(cutoff)
    for k in range(len(positions)):
        system.addParticle(20)
        force.addParticle((-1) ** k, 0.3, 0.5)
    system.addForce(force)
    return system


def reference(openmm_system, positions, alpha=None, grid=None):
    """Energies in kJ/mol by force class, and the total forces, with virtual sites placed anew.

    Forces of one class are summed. NonbondedForce's mesh, self and background terms are under
    "reciprocal". The forces on virtual sites have been passed on to their parents, and are zero.
    The platform can miss pairs in a skewed box, for which there is `cli.openmm_reference`.
    """
    system = copy.deepcopy(openmm_system)
    groups = {}
    for force in system.getForces():
        force.setForceGroup(groups.setdefault(type(force).__name__, len(groups)))
        if isinstance(force, openmm.NonbondedForce):
            force.setReciprocalSpaceForceGroup(groups.setdefault("reciprocal", len(groups)))
            if alpha is not None:
                force.setPMEParameters(alpha, *map(int, grid))
    context = _context(system, positions)
    energies, forces = {}, np.zeros((system.getNumParticles(), 3))
    for name, group in groups.items():
        if name != "CMMotionRemover":
            state = context.getState(energy=True, forces=True, groups={group})
            energies[name] = _plain(state.getPotentialEnergy())
            forces += _plain(state.getForces(asNumpy=True))
    forces[[system.isVirtualSite(atom) for atom in range(len(forces))]] = 0
    return energies, forces


def with_sites_placed(openmm_system, positions):
    """`positions` with the virtual sites where OpenMM puts them."""
    if not any(map(openmm_system.isVirtualSite, range(len(positions)))):
        return positions
    system = copy.deepcopy(openmm_system)
    while system.getNumForces():
        system.removeForce(0)
    state = _context(system, positions).getState(positions=True)
    return np.array(_plain(state.getPositions(asNumpy=True)))


def _plain(quantity):
    return quantity.value_in_unit_system(unit.md_unit_system)


def _context(system, positions):
    platform = openmm.Platform.getPlatformByName("Reference")
    context = openmm.Context(system, openmm.VerletIntegrator(0.001), platform)
    context.setPositions(np.asarray(positions, np.float64))
    context.computeVirtualSites()
    return context


_built = {}


def _create(read, arguments, options):
    key = (read, arguments, repr(sorted(options.items())))
    if key not in _built:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # OpenMM's readers leave files open
            create, topology, positions, cutoff = read(*arguments)
            system = create(**DEFAULTS | {"nonbondedCutoff": cutoff * unit.nanometer} | options)
        _built[key] = system, topology, with_sites_placed(system, np.array(_plain(positions)))
    system, topology, positions = _built[key]
    return copy.deepcopy(system), topology, positions.copy()


@functools.cache
def _force_field(*files):
    return app.ForceField(*files)


@functools.cache
def _read_case(name):
    case = json.loads((FOLDER / name / "case.json").read_text())
    structure, coordinates = (str(FOLDER / name / case[key]) for key in ("topology", "coordinates"))
    if case["format"] == "pdb":
        source = frame = app.PDBFile(structure)
        create = functools.partial(_force_field(*case["forcefield"]).createSystem, source.topology)
    elif case["format"] == "amber":
        frame = app.AmberInpcrdFile(coordinates)
        source = app.AmberPrmtopFile(structure, periodicBoxVectors=frame.boxVectors)
        create = source.createSystem
    elif case["format"] == "gromacs":
        frame = app.GromacsGroFile(coordinates)
        source = app.GromacsTopFile(structure, periodicBoxVectors=frame.getPeriodicBoxVectors())
        create = source.createSystem
    else:
        frame = (app.PDBFile if coordinates.endswith(".pdb") else app.CharmmCrdFile)(coordinates)
        source = app.CharmmPsfFile(structure)
        source.setBox(*(length * unit.nanometer for length in np.diag(case["box"]).tolist()))
        parameters = app.CharmmParameterSet(*(str(FOLDER / name / p) for p in case["parameters"]))
        create = functools.partial(source.createSystem, parameters)
    return create, source.topology, frame.positions, case["cutoff_nm"]


@functools.cache
def _fill_box(edge, model):
    force_field = _force_field(f"{model}.xml")
    modeller = app.Modeller(app.Topology(), [])
    modeller.addSolvent(force_field, model=model, boxSize=openmm.Vec3(edge, edge, edge))
    create = functools.partial(force_field.createSystem, modeller.topology)
    return create, modeller.topology, modeller.positions, min(0.9, 0.45 * edge)


@functools.cache
def _read_villin(files):
    pdb = app.PDBFile(str(DATA / "test.pdb"))
    create = functools.partial(_force_field(*files).createSystem, pdb.topology)
    return create, pdb.topology, pdb.positions, 0.9


@functools.cache
def _solvate_peptide(files, shape):
    """The protein's last residues, with hydrogens added to make the cut an ammonium end."""
    pdb = app.PDBFile(str(DATA / "test.pdb"))
    protein = list(next(pdb.topology.chains()).residues())
    protein = [residue for residue in protein if any(a.name == "CA" for a in residue.atoms())]
    modeller = app.Modeller(pdb.topology, pdb.positions)
    modeller.delete([r for r in pdb.topology.residues() if r not in protein[-5:]])
    modeller.delete([next(atom for atom in modeller.topology.atoms() if atom.name == "H")])
    state = random.getstate()
    random.seed(0)  # Modeller draws from the global generator
    try:
        amber = _force_field("amber99sb.xml", "tip3p.xml")
        modeller.addHydrogens(amber, platform=openmm.Platform.getPlatformByName("Reference"))
        modeller.addSolvent(
            amber, boxVectors=[openmm.Vec3(*v) for v in (2.6 * SHAPES[shape]).tolist()]
        )
    finally:
        random.setstate(state)
    force_field = _force_field(*files)
    if any("opc" in name or "tip4p" in name or "tip5p" in name for name in files):
        modeller.addExtraParticles(force_field)
    create = functools.partial(force_field.createSystem, modeller.topology)
    return create, modeller.topology, modeller.positions, 0.9

"""The benchmark's systems: equilibrated unit cells, kept in a folder, and their periodic copies."""

import gzip
import itertools
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openmm
from openmm import app, unit

import mlx_md
import small_systems
from mlx_md.files import Input, write_prepared
from mlx_md.selection import select
from replicate import replicate

DATA = Path(app.__file__).parent / "data"
TIMESTEP, TEMPERATURE, FRICTION = 0.004, 300.0, 1.0


class Workload(NamedTuple):
    cell: str
    copies: tuple[int, int, int]
    pressure: float | None = None
    timestep: float = TIMESTEP
    replicas: int = 1
    biased: bool = False  # by position restraints, and an umbrella between two centroids

    @property
    def is_plain_pme(self) -> bool:
        """Whether every release can run it."""
        return not self.biased and self.cell not in _OTHER_CELLS

    @property
    def needs_dhfr(self) -> bool:
        return self.cell.startswith("dhfr")


_OTHER_CELLS = "dhfr-obc2", "beads", "dipeptide"

WORKLOADS = {
    "water-3k": Workload("water-895", (1, 1, 1)),
    "dhfr": Workload("dhfr", (1, 1, 1)),
    "water-30k": Workload("water-1250", (2, 2, 2)),
    "water-90k": Workload("water-1111", (3, 3, 3)),
    "dhfr-94k": Workload("dhfr", (2, 2, 1)),
    "membrane": Workload("popc-amber", (3, 1, 1)),
    "dhfr-424k": Workload("dhfr", (3, 3, 2)),
    "dhfr-1m": Workload("dhfr", (4, 4, 3)),
    "dhfr-npt": Workload("dhfr", (1, 1, 1), pressure=1.0),
    "membrane-charmm36": Workload("popc-charmm36", (1, 1, 1)),
    "dhfr-obc2": Workload("dhfr-obc2", (1, 1, 1)),
    "beads-100k": Workload("beads", (5, 5, 4), timestep=0.02),
    "dhfr-biased": Workload("dhfr", (1, 1, 1), biased=True),
    "dipeptide-256": Workload("dipeptide", (1, 1, 1), replicas=256),
}
# Nothing was tuned to these. They are timed through each of our interfaces.
UNTUNED = {
    "villin": Workload("villin", (1, 1, 1)),
    "villin-npt": Workload("villin", (1, 1, 1), pressure=1.0),
    "villin-bonds": Workload("villin-bonds", (1, 1, 1)),
    "villin-opc": Workload("villin-opc", (1, 1, 1)),
    "villin-106k": Workload("villin", (3, 2, 2)),
    "villin-106k-npt": Workload("villin", (3, 2, 2), pressure=1.0),
    "villin-106k-bonds": Workload("villin-bonds", (3, 2, 2)),
    "villin-opc-106k": Workload("villin-opc-large", (1, 1, 1)),
}
WORKLOADS |= UNTUNED


def prepare_cell(name: str, folder: Path, dhfr: Path | None) -> None:
    """Build and equilibrate a unit cell, unless `folder` has it."""
    if (folder / f"{name}.mlxmd").exists():
        return
    source, topology, positions = build(name, dhfr)
    system = mlx_md.from_openmm(source, topology)
    integrator = mlx_md.Langevin(0.02 if name == "beads" else 0.002, TEMPERATURE, 10)
    simulation = mlx_md.Simulation(system, integrator, positions, seed=0)
    if name != "dhfr":  # which comes equilibrated, in the box that is standard
        simulation.minimize(max_iterations=100)
    if name.startswith("water"):
        simulation.barostat = mlx_md.MonteCarloBarostat(every=5)
    simulation.run(4000 if name.startswith(("water", "villin-opc")) else 1000)
    if simulation.box is not None:
        source.setDefaultPeriodicBoxVectors(*simulation.box)
    folder.mkdir(parents=True, exist_ok=True)
    xml = openmm.XmlSerializer.serialize(source)
    (folder / f"{name}.xml.gz").write_bytes(gzip.compress(xml.encode()))
    prepared = Input(mlx_md.from_openmm(source, topology), simulation.wrapped_positions)
    write_prepared(folder / f"{name}.mlxmd", prepared)


def load(name: str, folder: Path) -> tuple[mlx_md.System, np.ndarray]:
    workload = WORKLOADS[name]
    cell = mlx_md.read_input(folder / f"{workload.cell}.mlxmd")
    if workload.is_plain_pme:
        return replicate(cell.system, cell.positions, workload.copies)
    positions, box = cell.positions, cell.system.box
    if box is not None:
        shifts = np.indices(workload.copies).reshape(3, -1).T @ box
        positions = (shifts[:, None] + positions).reshape(-1, 3)
        box = box * np.array(workload.copies)[:, None]
    return mlx_md.from_openmm(load_openmm(name, folder, box)), positions


def simulation_of(
    name: str, system: mlx_md.System, positions: np.ndarray, **options: Any
) -> mlx_md.Simulation:
    pressure, timestep = WORKLOADS[name].pressure, WORKLOADS[name].timestep
    options = {"integrator": mlx_md.Langevin(timestep, TEMPERATURE, FRICTION), "seed": 1} | options
    barostat = None if pressure is None else mlx_md.MonteCarloBarostat(pressure)
    return mlx_md.Simulation(system, positions=positions, barostat=barostat, **options)


def load_openmm(name: str, folder: Path, box: np.ndarray | None) -> openmm.System:
    """The System that OpenMM's own reader made, copied through OpenMM's own interface."""
    workload = WORKLOADS[name]
    xml = gzip.decompress((folder / f"{workload.cell}.xml.gz").read_bytes()).decode()
    system = openmm.XmlSerializer.deserialize(xml)
    if box is not None:
        system.setDefaultPeriodicBoxVectors(*box)
    if workload.biased:
        for force in _biases(mlx_md.read_input(folder / f"{workload.cell}.mlxmd")):
            system.addForce(force)
    if workload.pressure is not None:
        system.addForce(openmm.MonteCarloBarostat(workload.pressure, TEMPERATURE, 25))
    atoms, copies = system.getNumParticles(), int(np.prod(workload.copies))
    # What to repeat: the object, its word for an item, and how many of the item's values are atoms.
    tables = [(system, "Constraint", 2)]
    for force in system.getForces() if copies > 1 else ():
        tables += [(force, *table) for table in _TABLES[type(force).__name__]]
    masses = [system.getParticleMass(k) / unit.dalton for k in range(atoms)]
    for mass in masses * (copies - 1):
        system.addParticle(mass)
    for owner, item, indices in tables:
        get, add = getattr(owner, f"get{item}Parameters"), getattr(owner, f"add{item}")
        rows = [list(map(_plain, get(k))) for k in range(getattr(owner, f"getNum{item}s")())]
        if isinstance(owner, openmm.CustomNonbondedForce):  # which takes a row as one list
            rows = [[row] for row in rows]
        for copy, row in itertools.product(range(1, copies), rows):
            add(*[atom + copy * atoms for atom in row[:indices]], *row[indices:])
    return system


_TABLES = {
    "HarmonicBondForce": [("Bond", 2)],
    "HarmonicAngleForce": [("Angle", 3)],
    "PeriodicTorsionForce": [("Torsion", 4)],
    "NonbondedForce": [("Particle", 0), ("Exception", 2)],
    "CustomNonbondedForce": [("Particle", 0)],
    "CMMotionRemover": [],
    "MonteCarloBarostat": [],
}


def _plain(value: Any) -> Any:
    return value.value_in_unit_system(unit.md_unit_system) if unit.is_quantity(value) else value


def _biases(cell: Input) -> list[openmm.Force]:
    """Restraints on the protein's heavy atoms, and an umbrella between the halves of those."""
    atoms, positions = select(cell.system.topology, "protein and heavy"), cell.positions
    restraints = openmm.CustomExternalForce("k*periodicdistance(x, y, z, x0, y0, z0)^2")
    restraints.addGlobalParameter("k", 500)
    for name in "x0", "y0", "z0":
        restraints.addPerParticleParameter(name)
    for atom in atoms.tolist():
        restraints.addParticle(atom, positions[atom].tolist())
    halves = np.array_split(atoms, 2)
    first, second = (np.average(positions[own], 0, cell.system.masses[own]) for own in halves)
    umbrella = openmm.CustomCentroidBondForce(2, "stiffness/2*(distance(g1, g2) - r0)^2")
    umbrella.addGlobalParameter("stiffness", 1000)
    umbrella.addGlobalParameter("r0", float(np.linalg.norm(first - second)))
    umbrella.addBond([umbrella.addGroup(own.tolist()) for own in halves])
    return [restraints, umbrella]


def _villin(name: str) -> tuple[app.ForceField, app.Modeller]:
    pdb = app.PDBFile(str(DATA / "test.pdb"))
    source = app.Modeller(pdb.topology, pdb.positions)
    if "opc" not in name:
        return app.ForceField("amber14-all.xml", "amber14/tip3p.xml"), source
    force_field = app.ForceField("amber19-all.xml", "amber19/opc.xml")
    source.deleteWater()
    edge = 9.35 if name.endswith("large") else 4.5
    source.addSolvent(force_field, "tip4pew", openmm.Vec3(edge, edge, edge))
    return force_field, source


def build(
    name: str, dhfr: Path | None, flexible: bool = False
) -> tuple[openmm.System, app.Topology | None, np.ndarray]:
    """A cell that is `flexible` has no constraints, and its own masses."""
    if name.startswith("dhfr") and dhfr is None:
        raise SystemExit("give --dhfr, OpenMM's examples/benchmarks/5dfr_solv-cube_equil.pdb")
    if name == "beads":
        system, positions = small_systems.bead_fluid(10)
        return system, None, positions
    light = {"constraints": app.HBonds, "hydrogenMass": 1.5 * unit.amu}
    if flexible:
        light = {"rigidWater": False}
    if name == "dipeptide":
        topology, positions = small_systems.alanine_dipeptide()
        return app.ForceField("amber99sb.xml").createSystem(topology, **light), topology, positions
    if name == "dhfr-obc2":
        topology, positions = small_systems.without_water(dhfr)
        force_field = app.ForceField("amber99sb.xml", "amber99_obc.xml")
        system = force_field.createSystem(topology, app.CutoffNonPeriodic, 2.0, **light)
        return system, topology, positions
    cutoffs: dict[str, Any] = {"nonbondedCutoff": 0.9}
    if name.startswith("water"):
        force_field, source = app.ForceField("tip3p.xml"), app.Modeller(app.Topology(), [])
        source.addSolvent(force_field, numAdded=int(name.removeprefix("water-")))
    elif name.startswith("villin"):
        force_field, source = _villin(name)
        light["constraints"] = app.AllBonds if name == "villin-bonds" else app.HBonds
    elif name == "dhfr":
        force_field, source = app.ForceField("amber99sb.xml", "tip3p.xml"), app.PDBFile(str(dhfr))
    else:
        source = app.PDBFile(str(DATA / "POPC.pdb"))
        if name == "popc-amber":
            force_field = app.ForceField("amber14/lipid17.xml", "amber14/tip3p.xml")
        else:
            force_field = app.ForceField("charmm36.xml", "charmm36/water.xml")
            cutoffs = {"nonbondedCutoff": 1.2, "switchDistance": 1.0}
    system = force_field.createSystem(source.topology, app.PME, **light, **cutoffs)
    return system, source.topology, np.array(_plain(source.positions))


if __name__ == "__main__":
    prepare_cell(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]) if sys.argv[3:] else None)

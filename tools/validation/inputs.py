"""The systems, each stored as a prepared system and as the OpenMM System that it was made from."""

import gzip
import json
import tempfile
from pathlib import Path

import numpy as np
import openmm
from openmm import app, unit

import mlx_md
import small_systems
from mlx_md.files import Input, write_prepared

from .plan import PROTOCOL_CASES, TEMPERATURE

WATERS = 900
WATER_VOLUME = 0.03037  # nm^3 a molecule: 0.985 g/ml, as TIP3P has at 300 K and 1 bar


def prepare(cases: Path, folder: Path) -> None:
    for name in "dhfr", *PROTOCOL_CASES:
        store(folder, name, read_case(cases / name))
    store_water(folder, WATERS, cutoff=0.9, steps=2500)
    store_open_cases(folder, *small_systems.without_water(cases / "dhfr/5dfr_solv-cube_equil.pdb"))


def store_open_cases(folder: Path, topology: app.Topology, positions: np.ndarray) -> None:
    for name, solvent in ("vacuum", []), ("gbn2", ["implicit/gbn2.xml"]):
        force_field = app.ForceField("amber99sb.xml", *solvent)
        source = force_field.createSystem(topology, constraints=app.HBonds)
        store(folder, name, Input(mlx_md.from_openmm(source, topology), positions, None, source))


def store_water(folder: Path, molecules: int, cutoff: float, steps: int) -> None:
    """TIP3P after `steps` of equilibration, and the same with forces that are smooth."""
    force_field, modeller = app.ForceField("tip3p.xml"), app.Modeller(app.Topology(), [])
    modeller.addSolvent(force_field, numAdded=molecules)
    topology, edge = modeller.topology, (molecules * WATER_VOLUME) ** (1 / 3)
    waters = np.reshape(modeller.positions.value_in_unit(unit.nanometer), (-1, 3, 3))
    growth = edge / topology.getUnitCellDimensions().value_in_unit(unit.nanometer)[0]
    positions = (waters + (growth - 1) * waters[:, :1]).reshape(-1, 3)
    topology.setUnitCellDimensions([edge] * 3)

    def made(**options: float) -> Input:
        source = force_field.createSystem(topology, app.PME, cutoff, **options)
        return Input(mlx_md.from_openmm(source, topology), positions, None, source)

    integrator = mlx_md.Langevin(0.004, TEMPERATURE, 5)
    simulation = mlx_md.Simulation(made().system, integrator, positions, seed=0)
    simulation.minimize(max_iterations=50)
    simulation.run(steps)
    positions = simulation.wrapped_positions
    store(folder, "water", made())
    store(folder, "smooth_water", made(switchDistance=cutoff - 0.2, ewaldErrorTolerance=1e-5))


def store(folder: Path, name: str, given: Input) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        write_prepared(path := Path(scratch, "system.mlxmd"), given)
        (folder / f"{name}.mlxmd.gz").write_bytes(gzip.compress(path.read_bytes()))
    xml = openmm.XmlSerializer.serialize(given.openmm_system)
    (folder / f"{name}.xml.gz").write_bytes(gzip.compress(xml.encode()))


def load(folder: Path, name: str, hydrogen_mass: float | None) -> Input:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "system.mlxmd")
        path.write_bytes(gzip.decompress((folder / f"{name}.mlxmd.gz").read_bytes()))
        return mlx_md.read_input(path, hydrogen_mass=hydrogen_mass)


def load_xml(folder: Path, name: str) -> str:
    return gzip.decompress((folder / f"{name}.xml.gz").read_bytes()).decode()


def read_case(folder: Path) -> Input:
    case = json.loads((folder / "case.json").read_text())
    return mlx_md.read_input(
        folder / case["topology"],
        folder / case["coordinates"],
        forcefield=case.get("forcefield", ()),
        params=[folder / name for name in case.get("parameters", ())],
        box=case["box"],
        cutoff=case["cutoff_nm"],
    )

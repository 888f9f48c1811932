"""A whole OpenMM System: every force is read, or else refused."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import terms
from ...model.topology import Topology
from ...system import System, find_molecules
from .bonded import NOUNS, read_bonded
from .nonbonded import read_nonbonded
from .reading import plain, read_terms, refusal
from .sites import read_sites

# By class, what makes an entry of `System.forces` with the given name, or None of an empty force.
READERS: dict[str, Callable[[Any, str], Any]] = {}


def from_openmm(openmm_system: Any, topology: Any = None) -> System:
    """Copy an OpenMM system, exactly or not at all.

    Args:
        openmm_system: An `openmm.System` without a thermostat or barostat.
        topology: The names of its atoms, as an `openmm.app.Topology` or one of ours.

    Returns:
        The system, in its default box if any force is periodic, and otherwise with none.

    Raises:
        UnsupportedError: Names a force or setting that would not be reproduced.
    """
    import openmm

    if not isinstance(openmm_system, openmm.System):
        raise ValueError(f"expected an openmm.System, not {type(openmm_system).__name__}")
    atoms = openmm_system.getNumParticles()
    if not atoms:
        raise ValueError("the system has no atoms")
    forces = _by_class(openmm_system)
    periodic = openmm_system.usesPeriodicBoundaryConditions()
    nonbonded, pairs = read_nonbonded(
        forces["NonbondedForce"], _customs_in_nonbonded(forces), atoms, periodic
    )
    further = [
        READERS[kind](each, f"{kind} {k}")
        for kind in READERS
        for k, each in enumerate(forces[kind])
    ]
    read = [read_bonded(force) for kind in NOUNS for force in forces[kind]]
    tables = [table for table in (pairs, *read) if table is not None]
    offset_sites, frame_sites = read_sites(openmm_system)
    count = openmm_system.getNumConstraints()
    constraint_pairs, (lengths,) = read_terms(openmm_system.getConstraintParameters, count, 2, 1)
    groups = [table.atoms for table in (*tables, offset_sites, frame_sites)]
    groups += [constraint_pairs, nonbonded.exclusions] if nonbonded else [constraint_pairs]
    for group in groups:
        if len(unknown := group[(group < 0) | (group >= atoms)]):
            raise ValueError(f"a term names the particle {unknown[0]}, but the system has {atoms}")
    if topology is not None and not isinstance(topology, Topology):
        topology = Topology.from_openmm(topology)
    box = [plain(vector) for vector in openmm_system.getDefaultPeriodicBoxVectors()]
    return System(
        masses=np.array([plain(openmm_system.getParticleMass(atom)) for atom in range(atoms)]),
        box=np.array(box) if periodic else None,
        nonbonded=nonbonded,
        constraint_pairs=constraint_pairs,
        constraint_lengths=lengths,
        molecules=find_molecules(atoms, groups),
        remove_center_of_mass_motion=bool(forces["CMMotionRemover"]),
        topology=topology,
        forces=tuple(each for each in further if each is not None),
        bonds=terms.Bonds.joined(tables),
        angles=terms.Angles.joined(tables),
        torsions=terms.PeriodicTorsions.joined(tables),
        rb_torsions=terms.RyckaertBellemansTorsions.joined(tables),
        impropers=terms.Impropers.joined(tables),
        cmaps=terms.Cmaps.joined(tables),
        pairs_14=terms.Pairs.joined(tables),
        offset_sites=offset_sites,
        frame_sites=frame_sites,
    )


def _customs_in_nonbonded(forces: dict[str, list[Any]]) -> list[Any]:
    """Takes out the CustomNonbondedForces that become the Lennard-Jones terms of `Nonbonded`."""
    taken, forces["CustomNonbondedForce"] = forces["CustomNonbondedForce"], []
    return taken


def _by_class(openmm_system: Any) -> dict[str, list[Any]]:
    known = [*NOUNS, *READERS, "NonbondedForce", "CustomNonbondedForce", "CMMotionRemover"]
    forces: dict[str, list[Any]] = {kind: [] for kind in known}
    for force in openmm_system.getForces():
        kind = type(force).__name__
        if "Barostat" in kind or "Thermostat" in kind:
            raise refusal(force, "as a force: remove it, and give its settings to the simulation")
        if kind not in forces:
            raise refusal(force)
        forces[kind].append(force)
    return forces

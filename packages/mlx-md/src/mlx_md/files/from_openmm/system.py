"""A whole OpenMM System: every force is read, or else refused."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from ... import terms
from ...model.topology import Topology
from ...system import System, find_molecules
from .bonded import NOUNS, read_bonded
from .custom_nonbonded import joining
from .further import (
    READERS,
    Readers,
    Refusals,
    check_defaults,
    linked_atoms,
    read_force,
    unique_names,
)
from .nonbonded import read_nonbonded
from .reading import plain, read_terms
from .recognition import fixed_form
from .sites import read_sites


class Translation(NamedTuple):
    """An OpenMM system as ours, and where each of its forces went.

    Attributes:
        system: Ours.
        names: For each of OpenMM's forces in order, and so for its force group, the name of its
            entry in `system.forces`. It is empty for one that went into the system's tables.
    """

    system: System
    names: tuple[str, ...]


def from_openmm(openmm_system: Any, topology: Any = None) -> System:
    """Copy an OpenMM system, exactly or not at all.

    Args:
        openmm_system: An `openmm.System` without a thermostat or barostat.
        topology: The names of its atoms, as an `openmm.app.Topology` or one of ours.

    Returns:
        The system, in its default box if any force is periodic, and otherwise with none.

    Raises:
        UnsupportedError: Names every force or setting that would not be reproduced.
    """
    return translate(openmm_system, topology).system


def translate(
    openmm_system: Any,
    topology: Any = None,
    apart: Collection[int] = (),
    readers: Readers = READERS,
) -> Translation:
    """As `from_openmm`. The forces with the indices `apart` are kept out of the system's tables, so
    that they have groups of their own, and values for their terms that can be changed."""
    import openmm

    if not isinstance(openmm_system, openmm.System):
        raise ValueError(f"expected an openmm.System, not {type(openmm_system).__name__}")
    atoms = openmm_system.getNumParticles()
    if not atoms:
        raise ValueError("the system has no atoms")
    periodic, forces = openmm_system.usesPeriodicBoundaryConditions(), openmm_system.getForces()
    names, refusals = unique_names(forces), Refusals()
    left = dict(enumerate(forces))  # what has no place yet

    def take(kind: str) -> list[Any]:
        own = [k for k, force in left.items() if type(force).__name__ == kind and k not in apart]
        return [left.pop(k) for k in own]

    removers, further = take("CMMotionRemover"), {}
    tables, periodic_tables = list[terms.Table](), list[terms.Table]()
    with refusals.gathering():
        standard = take("NonbondedForce")
        others = {k: force for k, force in left.items() if k not in apart}
        customs = [left.pop(k) for k in joining(standard[0], others)] if standard else []
        schemes, tables, periodic_tables = read_nonbonded(standard, customs, atoms, periodic)
    for force in (force for kind in NOUNS for force in take(kind)):
        with refusals.gathering():
            own = periodic_tables if force.usesPeriodicBoundaryConditions() else tables
            own.append(read_bonded(force))
    for k, force in left.items():
        with refusals.gathering():
            description = read_force(force, names[k], readers)
            if k not in apart and (table := fixed_form(description)) is not None:
                tables.append(table)
            elif description is not None:
                further[k] = description
    with refusals.gathering():
        offset_sites, frame_sites = read_sites(openmm_system)
    refusals.raise_any()
    check_defaults([*schemes, *further.values()])

    count = openmm_system.getNumConstraints()
    constraint_pairs, (lengths,) = read_terms(openmm_system.getConstraintParameters, count, 2, 1)
    groups = [table.atoms for table in (*tables, *periodic_tables, offset_sites, frame_sites)]
    groups += [constraint_pairs, *(each.exclusions for each in schemes)]
    groups += [own for each in further.values() for own in linked_atoms(each)]
    for group in groups:
        if len(unknown := group[(group < 0) | (group >= atoms)]):
            raise ValueError(f"a term names the particle {unknown[0]}, but the system has {atoms}")
    if topology is not None and not isinstance(topology, Topology):
        topology = Topology.from_openmm(topology)
    box = [plain(vector) for vector in openmm_system.getDefaultPeriodicBoxVectors()]
    system = System(
        masses=np.array([plain(openmm_system.getParticleMass(atom)) for atom in range(atoms)]),
        box=np.array(box) if periodic else None,
        nonbonded=schemes[0] if schemes else None,
        constraint_pairs=constraint_pairs,
        constraint_lengths=lengths,
        molecules=find_molecules(atoms, groups),
        remove_center_of_mass_motion=bool(removers),
        topology=topology,
        forces=tuple(further.values()),
        bonds=terms.Bonds.joined(tables),
        angles=terms.Angles.joined(tables),
        torsions=terms.PeriodicTorsions.joined(tables),
        rb_torsions=terms.RyckaertBellemansTorsions.joined(tables),
        impropers=terms.Impropers.joined(tables),
        cmaps=terms.Cmaps.joined(tables),
        pairs_14=terms.Pairs.joined(tables),
        offset_sites=offset_sites,
        frame_sites=frame_sites,
        periodic_terms=tuple(
            kind.joined(periodic_tables)
            for kind in dict.fromkeys(type(table) for table in periodic_tables if len(table))
        ),
        further_nonbonded=schemes[1:],
    )
    return Translation(system, tuple(names[k] if k in further else "" for k in range(len(forces))))

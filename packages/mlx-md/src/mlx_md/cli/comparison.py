"""Our energies and forces beside those of OpenMM's Reference platform, which works in float64."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..dynamics.integrators import Verlet
from ..files import Input
from ..forces.nonbonded.mesh import Mesh
from ..simulation import Simulation
from ..system import System
from .openmm_reference import openmm_reference, whole_reference

_TERMS = (
    *("bonds", "angles", "torsions", "impropers", "cmap", "pairs_14"),
    "lennard_jones + dispersion_correction",
    "lj_exclusion_correction",
    "lj_reciprocal",
    "coulomb_direct + exclusion_correction",
    "coulomb_reciprocal",
)


def compare_with_openmm(start: Input, simulation: Simulation) -> dict[str, Any]:
    """At the simulation's alphas and meshes, so that what differs is arithmetic and not method.

    Restraints are left out. A system with terms that OpenMM cannot give apart has only a total.
    """
    if start.system.restraints:
        free = replace(start.system, restraints=())
        simulation = Simulation(free, Verlet(0.001), start.positions, seed=0)
    further = [force.name for force in start.system.forces]
    options: dict[str, Any] = {"further": further}
    if len(start.system.bisector_sites):
        from ..files.to_openmm.sites import sites_alone

        options["of_sites"] = sites_alone(start.system)
    for prefix, mesh in ("", simulation.long_range), ("lj_", simulation.lj_long_range):
        if mesh is not None:
            options |= {f"{prefix}alpha": mesh.alpha, f"{prefix}grid": mesh.grid}
    terms = simulation.energy_terms()
    if _has_usual_terms(start.system):
        energies, forces = openmm_reference(start.openmm_system, start.positions, **options)
        ours, theirs = (
            {term: sum(own.get(name, 0.0) for name in term.split(" + ")) for term in _TERMS}
            | {name: own.get(name, 0.0) for name in further}
            for own in (terms, energies)
        )
    else:
        energies, forces = whole_reference(
            start.openmm_system, start.positions, _meshes_of(simulation)
        )
        ours, theirs = {}, energies
    total = {"mlx_md": sum(terms.values()), "openmm": sum(theirs.values())}
    errors = np.linalg.norm(simulation.forces() - forces, axis=1)
    magnitudes = sum(map(abs, (theirs if ours else terms).values()))
    return {
        "terms": {
            term: {"mlx_md": ours[term], "openmm": theirs[term]}
            for term in ours
            if ours[term] or theirs[term]
        },
        "total": total,
        "relative_energy_error": abs(total["mlx_md"] - total["openmm"]) / (magnitudes or 1.0),
        "relative_rms_force_error": float(np.linalg.norm(errors) / (np.linalg.norm(forces) or 1.0)),
        "worst_atom": int(errors.argmax()),
        "worst_force_error": float(errors.max()),
        "worst_atom_force": float(np.linalg.norm(forces[errors.argmax()])),
    }


def _has_usual_terms(system: System) -> bool:
    if system.periodic_terms or system.further_nonbonded:
        return False
    own = system.nonbonded
    return own is None or (
        own.direct_space
        and not (own.offsets or own.periodic_exclusions or own.electrostatics == "ewald")
    )


def _meshes_of(simulation: Simulation) -> list[tuple[Any, Any]]:
    """For each scheme with a reciprocal sum: its solver for the charges, and that of LJ-PME."""
    forces = simulation.engine.field.forces.values()
    return [(force.long_range, force.dispersion) for force in forces if isinstance(force, Mesh)]

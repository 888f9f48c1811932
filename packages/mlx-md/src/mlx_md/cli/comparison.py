"""Our energies and forces beside those of OpenMM's Reference platform, which works in float64."""

from typing import Any

import numpy as np

from ..files import Input
from ..simulation import Simulation
from .openmm_reference import openmm_reference

_ROWS = (
    *("bonds", "angles", "torsions", "impropers", "cmap", "pairs_14"),
    "lennard_jones + dispersion_correction",
    "coulomb_direct + exclusion_correction",
    "coulomb_reciprocal",
)


def compare_with_openmm(start: Input, simulation: Simulation) -> dict[str, Any]:
    """At the simulation's alpha and mesh, so that what differs is arithmetic and not method."""
    pme, terms = simulation.long_range, simulation.energy_terms()
    energies, forces = openmm_reference(start.openmm_system, start.positions, pme.alpha, pme.grid)
    ours, theirs = (
        {row: sum(own.get(name, 0.0) for name in row.split(" + ")) for row in _ROWS}
        for own in (terms, energies)
    )
    total = {"mlx_md": sum(terms.values()), "openmm": sum(theirs.values())}
    errors = np.linalg.norm(simulation.forces() - forces, axis=1)
    magnitudes = sum(map(abs, theirs.values()))
    return {
        "terms": {
            row: {"mlx_md": ours[row], "openmm": theirs[row]}
            for row in _ROWS
            if ours[row] or theirs[row]
        },
        "total": total,
        "relative_energy_error": abs(total["mlx_md"] - total["openmm"]) / (magnitudes or 1.0),
        "relative_rms_force_error": float(np.linalg.norm(errors) / (np.linalg.norm(forces) or 1.0)),
        "worst_atom": int(errors.argmax()),
        "worst_force_error": float(errors.max()),
        "worst_atom_force": float(np.linalg.norm(forces[errors.argmax()])),
    }

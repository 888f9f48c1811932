"""A loose lattice of waters, with room to move molecules about and to squeeze the box."""

import contextlib
import dataclasses
import functools

import numpy as np
import pytest

import cases
import mlx_md
from mlx_md.engine.checks import report
from mlx_md.engine.pace import Pace

ALONG, SPACING, CUTOFF = 5, 0.46, 0.7
EDGE = ALONG * SPACING


@functools.cache
def lattice(model="tip3p", fixed_mesh=True):
    """A system, positions and velocities. With a fixed mesh, any simulation has the same energy."""
    app = cases.app
    _, topology, positions = cases.water_box(2.0, model)
    modeller = app.Modeller(topology, positions)
    modeller.delete(list(topology.residues())[ALONG**3 :])
    modeller.topology.setPeriodicBoxVectors(EDGE * np.eye(3))
    source = app.ForceField(f"{model}.xml").createSystem(
        modeller.topology, app.PME, CUTOFF, switchDistance=0.5
    )
    system = mlx_md.from_openmm(source)
    if fixed_mesh:
        nonbonded = dataclasses.replace(system.nonbonded, alpha=4.5, grid=(32, 32, 32))
        system = dataclasses.replace(system, nonbonded=nonbonded)
    molecules = positions[: system.atoms].reshape(ALONG**3, -1, 3)
    points = SPACING * (np.array(list(np.ndindex(ALONG, ALONG, ALONG))) + 0.25)
    positions = (molecules - molecules[:, :1] + points[:, None]).reshape(-1, 3)
    simulation = mlx_md.Simulation(system, mlx_md.Langevin(0.001, 300), positions, seed=0)
    simulation.run(1)  # which meets the constraints
    return system, simulation.positions, simulation.velocities


def queued_ahead(simulation):
    """As on a GPU, also on the CPU."""
    simulation.engine.loop.pace = Pace(chunk=4, batch=12, ahead=4)
    return simulation


@contextlib.contextmanager
def on_route(route):
    """Simulations that are made within it take this route, "kernels" or "plain"."""
    with pytest.MonkeyPatch.context() as patch:
        if route == "plain":
            patch.setattr(report, "use_kernels", lambda: False)
        yield

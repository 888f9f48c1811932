"""Files that released versions wrote. They are never written again: add new ones beside them."""

from pathlib import Path

import numpy as np
import pytest

import mlx_md

STORED = Path(__file__).parents[1] / "stored"


def resumed(version):
    """Twenty waters, two of them restrained, in the middle of a ramp at constant pressure."""
    given = mlx_md.read_input(STORED / f"system-{version}.mlxmd")
    simulation = mlx_md.Simulation(
        given.system,
        mlx_md.Integrator("V R O R V", 0.002, 300),
        given.positions,
        barostat=mlx_md.MonteCarloBarostat(every=7),
        restraints=mlx_md.Restraints("resid 1 to 2"),
    )
    assert simulation.load_checkpoint(STORED / f"checkpoint-{version}.mlxmd") == {"note": "kept"}
    return given, simulation


@pytest.mark.parametrize("version", ["v1"])
def test_a_stored_run_goes_on_as_it_did(version):
    given, simulation = resumed(version)
    assert set(given.system.topology.residue_names) == {"HOH"}
    assert (simulation.step, simulation.seed, simulation.target_temperature) == (45, 7, 345)
    simulation.run(15)
    np.testing.assert_allclose(
        simulation.positions, np.loadtxt(STORED / f"step-60-{version}.txt"), atol=1e-4
    )

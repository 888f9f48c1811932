"""Run folders that mlx-md 0.1.0 wrote. They are never written again: add new ones beside them.

Each holds three methanes, with hydrogens of 1.5 amu, and fifteen waters. The numbers here are
from the logs of that release, run on to the steps that are named.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from command_line import frame_steps, header_of, log_of, succeed
from mlx_md import files
from mlx_md.replicas import read_exchanges

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(autouse=True)
def _in_a_folder_with_copies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("finished", "stopped", "replicas"):
        shutil.copytree(STORED / f"{name}-v1", name)


def assert_energies(folder, expected):
    np.testing.assert_allclose(log_of(folder)["potential_kj_mol"][-2:], expected, atol=0.1)


@pytest.mark.parametrize("folder", ["finished", "replicas/replica-000", "replicas/replica-001"])
def test_a_final_state_has_the_energy_that_was_logged(folder):
    total = json.loads(succeed(f"energy {folder} --json"))["total"]
    assert total == pytest.approx(log_of(folder)["potential_kj_mol"][-1], abs=0.05)


def test_a_finished_run_is_extended():
    assert "has finished" in succeed("resume finished")
    succeed("resume finished --steps 60")
    assert_energies("finished", [-222.394, -257.722])
    assert frame_steps("finished") == [20, 40, 60]


def test_a_run_with_restraints_a_ramp_and_a_barostat_is_finished():
    succeed("resume stopped")
    assert_energies("stopped", [-8.850, -187.094])
    assert frame_steps("stopped") == [10, 20, 30, 40, 50]


def test_replicas_are_extended():
    succeed("resume replicas --steps 36")
    assert_energies("replicas/replica-000", [-264.832, -256.082])
    assert_energies("replicas/replica-001", [-232.931, -224.995])
    assert read_exchanges("replicas").steps.tolist() == list(range(4, 37, 4))


@pytest.mark.parametrize(
    ("source", "kept"),
    [
        ("finished", ["temperature 320 K", "time step 3 fs", "friction 5/ps", "mass 1.5 amu"]),
        ("stopped/checkpoint.mlxmd", ["temperature 310 K", "50 bar, semi-isotropic", "every 4"]),
        ("replicas/replica-001", ["temperature 306 K", "20 bar, isotropic", "time step 2 fs"]),
    ],
)
def test_a_new_stage_starts(source, kept):
    header = header_of(succeed(f"run {source} --out next --steps 2"))
    assert [words for words in kept if words not in header["kept"]] == []
    assert header["restraints"] == "none"
    # The logged kinetic energy leaves out the centre of mass, and comes before an exchange.
    log = log_of(source.removesuffix("/checkpoint.mlxmd"))
    start = files.read_input("next/system.mlxmd")
    assert np.linalg.det(start.system.box) == pytest.approx(log["volume_nm3"][-1], rel=1e-6)
    kinetic = (start.system.masses[:, None] * start.velocities**2).sum() / 2
    assert kinetic == pytest.approx(log["kinetic_kj_mol"][-1], rel=0.05)

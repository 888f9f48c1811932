"""The ready reporters, temperature schedules, and selections by distance, from Python."""

import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlx_md
from argon import write_argon
from command_line import frame_steps
from mlx_md import files
from simulations import on_cpu


@pytest.fixture(autouse=True)
def _in_a_folder_with_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_argon("argon.mlxmd")


def argon(*reporters, **options):
    start, integrator = files.read_input("argon.mlxmd"), mlx_md.Langevin(0.002, 200)
    return mlx_md.Simulation(
        start.system, integrator, start.positions, seed=1, reporters=reporters, **options
    )


def targets(simulation, steps, at_once=1):
    found = []
    for _ in range(steps // at_once):
        simulation.run(at_once)
        found.append(simulation.target_temperature)
    return found


@pytest.mark.parametrize("at_once", [1, 7])
def test_a_schedule_is_followed_whatever_the_length_of_a_run(at_once):
    simulation = argon()
    simulation.temperature_schedule = mlx_md.TemperatureSchedule(
        [(0.004, 100), (0.02, 300), (0.04, 50)]
    )
    assert simulation.target_temperature == 100
    expected = np.interp(np.arange(at_once, 29, at_once), [2, 10, 20], [100, 300, 50])
    assert_allclose(targets(simulation, 28, at_once), expected)


def test_a_schedule_outlasts_a_checkpoint_and_a_new_time_step_but_not_a_new_target():
    first = argon()
    first.temperature_schedule = mlx_md.TemperatureSchedule([(0, 100), (0.02, 300)], repeat=True)
    first.run(8)
    first.save_checkpoint("saved")
    second = argon()
    second.load_checkpoint("saved")
    assert_allclose(targets(second, 4), [280, 100, 120, 140])
    second.timestep = 0.001
    assert_allclose(targets(second, 2), [150, 160])
    second.target_temperature = 10
    assert (targets(second, 20, 20), second.temperature_schedule) == ([10], None)


@pytest.mark.parametrize(
    ("points", "cause"),
    [([], "needs points"), ([(2, 300), (1, 300)], "goes back"), ([(0, -1)], "temperature")],
)
def test_a_wrong_schedule_is_refused(points, cause):
    with pytest.raises(ValueError, match=cause):
        mlx_md.TemperatureSchedule(points)


def test_restraints_by_distance_keep_their_first_atoms():
    text = "within 0.42 of index 0"
    simulation = argon(restraints=mlx_md.Restraints(text))
    neighbors = simulation.select(text)
    assert len(neighbors) == 13  # in a face-centred cubic lattice
    simulation.positions = np.roll(simulation.positions, 1, axis=0)
    assert set(simulation.select(text)) != set(neighbors)
    simulation.restraints = simulation.restraints
    assert_array_equal(simulation.restraints.atoms, neighbors)


def test_a_log_has_the_terms_under_names_that_suit_columns():
    forces = [
        mlx_md.CustomForce(lambda x, box, k=k: k + 0 * x.sum(), name)
        for k, name in enumerate(["total", "2nd wall, upper"], 1)
    ]
    simulation = argon(mlx_md.LogReporter("log.csv", 2, energy_terms=True), custom_forces=forces)
    simulation.run(4)
    log = files.read_log("log.csv")
    assert (log["total_2_kj_mol"][-1], log["term_2nd_wall_upper_kj_mol"][-1]) == (1, 2)
    terms = list(log.values())[9:-4]
    assert_allclose(np.sum(terms, axis=0), log["potential_kj_mol"], atol=1e-4)
    assert log["potential_kj_mol"][-1] == pytest.approx(simulation.potential_energy(), abs=1e-4)
    assert log["area_nm2"] == pytest.approx([1.16**2] * 2)


def test_mdanalysis_reads_velocities_and_forces():
    analysis = pytest.importorskip("MDAnalysis", reason="needs MDAnalysis")
    options = {"selection": "index 3 to 20", "velocities": True, "forces": True}
    simulation = argon(mlx_md.TrajectoryReporter("a.trr", 5, topology="a.pdb", **options))
    simulation.run(10)
    trajectory = analysis.Universe("a.pdb", "a.trr").trajectory
    last = trajectory[-1]
    assert (len(trajectory), last.data["step"], last.time) == (2, 10, pytest.approx(0.02))
    assert_allclose(last.dimensions, [11.6, 11.6, 11.6, 90, 90, 90], rtol=1e-6)
    assert_allclose(last.positions / 10, simulation.wrapped_positions[3:21], atol=1e-6)
    assert_allclose(last.velocities / 10, simulation.velocities[3:21], atol=1e-6)
    assert_allclose(last.forces * 10, simulation.forces()[3:21], atol=1e-3)


def batch_script(folder, steps):
    """The checkpoint comes first among the reporters, and still has the records of its step."""
    Path(folder).mkdir(exist_ok=True)
    simulation = argon(
        checkpoints := mlx_md.CheckpointReporter(f"{folder}/checkpoint", 60),
        mlx_md.LogReporter(f"{folder}/log.csv", 20),
        mlx_md.TrajectoryReporter(
            f"{folder}/trajectory.xtc", 30, selection="within 0.42 of index 0"
        ),
    )
    resumed = checkpoints.resume(simulation)
    simulation.run(steps - simulation.step)
    return resumed


@on_cpu
def test_a_script_that_is_started_again_writes_each_step_once():
    assert [batch_script("broken", steps) for steps in (45, 100, 150)] == [False, True, True]
    batch_script("whole", 150)
    assert frame_steps("broken") == [30, 60, 90, 120, 150]
    assert Path("broken/trajectory.xtc").read_bytes() == Path("whole/trajectory.xtc").read_bytes()
    logs = [files.read_log(f"{name}/log.csv")["total_kj_mol"] for name in ("broken", "whole")]
    assert_array_equal(*logs)


@pytest.mark.parametrize(
    "kind", [mlx_md.LogReporter, mlx_md.TrajectoryReporter, mlx_md.CheckpointReporter]
)
def test_an_old_file_is_refused_before_the_first_step(kind):
    Path("old.xtc").write_text("results")
    simulation = argon(kind("old.xtc", 5))
    with pytest.raises(ValueError, match="exists already"):
        simulation.run(10)
    assert (simulation.step, Path("old.xtc").read_text()) == (0, "results")


def test_two_simulations_cannot_share_a_file():
    log = mlx_md.LogReporter("log.csv", 1)
    first, second = argon(log), argon(log)
    first.run(1)
    with pytest.raises(ValueError, match="serves another simulation"):
        second.run(1)


@pytest.mark.parametrize("notebook", [False, True])
def test_progress_ends_at_its_last_step(notebook, monkeypatch, capsys):
    if notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", object())
    simulation = argon(mlx_md.ProgressReporter(37), step=1000)
    simulation.run(20)
    simulation.run(30)
    shown = capsys.readouterr().out
    assert ("\r[" in shown, shown.count("100%"), shown[-1]) == (notebook, 1, "\n")
    assert "100%  step 1,037" in shown.splitlines()[-1]

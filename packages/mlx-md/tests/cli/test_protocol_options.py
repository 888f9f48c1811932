"""Temperature schedules, time limits, and what a run can log and save."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from argon import assert_same_job, write_argon
from command_line import assert_same_run, attempt, header_of, log_of, refusal, succeed
from mlx_md import files
from mlx_md.files.earlier_runs import read_checkpoint
from mlx_md.jobs import driver

RUN = "run argon.mlxmd --seed 1 --steps 30 --report-every 5 --frame-every 10"
SCHEDULE = "--temperature-schedule 0:100 0.02:300 0.06:200"


@pytest.fixture(autouse=True)
def _in_a_folder_with_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_argon("argon.mlxmd")


@pytest.mark.parametrize("replicas", ["", "--replicas 2"])
def test_a_time_limit_stops_a_schedule_that_resume_then_finishes(replicas, monkeypatch):
    line = f"{RUN} {SCHEDULE} {replicas} --restrain 'within 0.42 of index 0' --checkpoint-every 5"
    header = header_of(succeed(f"{line} --out whole"))
    assert header["restraints"].startswith("13 atoms")
    assert "100 K at 0 ps, 300 K at 0.02 ps, 200 K at 0.06 ps" in header["thermostat"]

    minutes = itertools.count()  # one for each look at the clock
    monkeypatch.setattr(driver, "time", lambda: 60.0 * next(minutes))
    assert "Stopped by --max-hours" in succeed(f"{line} --out parts --max-hours 0.08")
    first = Path("parts/replica-000" if replicas else "parts")
    saved = read_checkpoint(first / "checkpoint.mlxmd")
    assert 0 < saved.step < 30
    assert saved.temperature == pytest.approx(np.interp(saved.step, [0, 10, 30], [100, 300, 200]))
    assert not (first / "state.xml").exists()
    assert any("Finished" in succeed("resume parts --max-hours 0.08") for _ in range(30))
    (assert_same_job if replicas else assert_same_run)(Path("parts"), Path("whole"))
    assert "temperature 200 K" in header_of(succeed(f"run {first} --steps 1 --out next"))["kept"]


def test_a_schedule_that_outlasts_the_run_gets_a_warning():
    result = attempt(f"{RUN} --out a --temperature-schedule 0:100,1:300")
    assert (result.status, "ends at 0.06 ps" in result.err) == (0, True)


def test_the_log_has_the_box_and_the_terms():
    succeed(f"{RUN} --out a --pressure 1500 --barostat-every 1 --flexible-cell --log-energy-terms")
    log, box = log_of("a"), files.read_state("a").box
    assert_allclose([log[f"box_{v}_nm"][-1] for v in "abc"], np.linalg.norm(box, axis=1), 1e-6)
    assert log["area_nm2"][-1] == pytest.approx(box[0, 0] * box[1, 1])
    assert np.ptp(log["box_gamma_deg"]) > 0
    assert_allclose(np.sum(list(log.values())[9:-7], axis=0), log["potential_kj_mol"], atol=1e-4)


def test_velocities_and_forces_are_saved_also_after_a_resume():
    analysis = pytest.importorskip("MDAnalysis", reason="needs MDAnalysis")
    succeed(f"{RUN} --out a --save-velocities --save-forces --replicas 2")
    succeed("resume a --steps 40")
    succeed("energy a/replica-001 --forces forces.npy")
    universe = analysis.Universe("a/replica-001/topology.pdb", "a/replica-001/trajectory.trr")
    assert [frame.data["step"] for frame in universe.trajectory] == [10, 20, 30, 40]
    last = universe.trajectory[-1]
    assert_allclose(last.velocities / 10, files.read_state("a/replica-001").velocities, atol=1e-6)
    assert_allclose(last.forces * 10, np.load("forces.npy"), atol=0.05)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--temperature-schedule 300", "two or more points"),
        ("--temperature-schedule 0:300 1:-5", "two or more points"),
        ("--temperature-schedule 0:300 1ns:400", "not 0:300 1ns:400"),
        ("--temperature-schedule 1:300 0:5", "goes back from 1 to 0 ps"),
        (f"{SCHEDULE} --temperature 300", "not both"),
        (f"{SCHEDULE} --integrator verlet", "needs an --integrator with a thermostat"),
        ("--max-hours 0", "above 0"),
        ("--max-hours nan", "above 0"),
        ("--save-forces --trajectory-format xtc", "needs the format trr"),
        ("--save 'within 5 of index 0'", "distances are in nm"),
    ],
)
def test_a_mistake_is_refused(options, cause):
    assert cause in refusal(f"{RUN} --out a {options}")
    assert not Path("a").exists()

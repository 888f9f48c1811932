"""--minimize: its options, its report, and its interruption."""

import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest

import mlx_md
from command_line import attempt, log_of, succeed
from methanes import write_methanes
from mlx_md import files
from mlx_md.cli import progress
from mlx_md.reporting import pace

INPUT = "methanes.top shaken.xml --constraints none"


@pytest.fixture(autouse=True)
def _in_a_folder_with_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    positions, box = write_methanes()
    shaken = positions + np.random.default_rng(0).normal(0, 0.01, positions.shape)
    files.write_state("shaken.xml", shaken, None, box)


def energy_and_rms_force(source):
    start = files.read_input(source)
    simulation = mlx_md.Simulation(start.system, mlx_md.Verlet(0.001), start.positions)
    return simulation.potential_energy(), np.sqrt(3 * np.mean(simulation.forces() ** 2))


@pytest.mark.parametrize(
    ("options", "verdict", "least", "most"),
    [
        ("--minimize-tolerance 200", "kJ/mol/nm: converged", 20, 200),
        ("", "kJ/mol/nm: converged", 0, 10),
        ("--minimize-iterations 2", "in 2 iterations.*: not converged to 10", 200, np.inf),
    ],
)
def test_it_says_how_far_it_got(options, verdict, least, most, monkeypatch):
    monkeypatch.setattr(pace, "FIRST_LINE", 0)
    out = succeed(f"run {INPUT} --out a --minimize {options}")
    assert re.search(r"^iteration 2 .* RMS force", out, re.M)
    (line,) = re.findall(f"^Minimized.*{verdict}.*", out, re.M)
    assert line in Path("a/header.txt").read_text()
    force = energy_and_rms_force("a")[1]
    assert least < force < most * 1.001
    assert float(re.search(r"RMS force of (\S+)", line)[1]) == pytest.approx(force, rel=0.01)


@pytest.mark.parametrize(
    ("options", "folder", "number"),
    [
        ("", "a", signal.SIGINT),
        ("--steps 2", "a", signal.SIGTERM),
        ("--steps 2 --replicas 2", "a/replica-000", signal.SIGTERM),
    ],
)
def test_a_signal_keeps_the_work_and_resume_ends_it(options, folder, number, monkeypatch):
    energies = []

    def signal_at_third(_, so_far, settings):
        energies.append(so_far.energy)
        if so_far.iterations == 3:
            os.kill(os.getpid(), number)

    limits = "--minimize-iterations 8 --minimize-tolerance 0"
    with monkeypatch.context() as patch:
        patch.setattr(progress.Progress, "minimizing", signal_at_third)
        result = attempt(f"run {INPUT} --out a --minimize {limits} {options}")
    assert (result.status, result.err, len(energies)) == (128 + number, "", 3)
    assert "Finished" not in result.out
    assert not list(Path("a").rglob("state.xml"))

    out = succeed("resume a")
    resumed_from = float(re.search(r"Minimizing from (\S+)", out)[1].replace(",", ""))
    assert resumed_from == pytest.approx(energies[-1], abs=0.1)
    assert "in 8 iterations" in out
    assert len(log_of(folder)["step"]) == (2 if options else 0)
    assert energy_and_rms_force(folder)[0] < energies[0]

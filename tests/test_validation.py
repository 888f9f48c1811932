"""tools/validate.py in miniature, and its statistics on series whose answer is known."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter
from typer.testing import CliRunner

import cases
import mlx_md
from mlx_md.files import Input
from mlx_md.system import BOLTZMANN

TOOLS = Path(__file__).parents[1] / "tools"
pytest.importorskip("physical_validation")

import small_systems  # noqa: E402
import validate  # noqa: E402
from validation import checks, estimates, inputs, observables, plan, results  # noqa: E402
from validation.job import run_job  # noqa: E402


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Small stand-ins, under the names of the real systems."""
    folder = tmp_path_factory.mktemp("inputs")
    inputs.store_water(folder, 100, cutoff=0.6, steps=500)
    inputs.store_open_cases(folder, *small_systems.alanine_dipeptide())
    for names, (source, topology, positions) in [
        (["dhfr", "dppc_bilayer", "peptide_ff19sb"], cases.peptide(nonbondedCutoff=0.7)),
        (["opc_water"], cases.water_box(1.6, "tip4pew", nonbondedCutoff=0.6)),
    ]:
        system = mlx_md.from_openmm(source, topology)
        simulation = mlx_md.Simulation(system, mlx_md.Langevin(0.002, 300, 50), positions, seed=0)
        simulation.minimize(max_iterations=30)
        simulation.run(100)
        for name in names:
            inputs.store(folder, name, Input(system, simulation.positions, None, source))
    return folder


def run_changed(name, folder, out, **changes):
    job = plan.JOBS[name]
    stages = tuple(dataclasses.replace(stage, **changes) for stage in job.stages)
    run_job(dataclasses.replace(job, stages=stages), folder, out, 1)


def test_every_experiment_runs_and_is_analysed(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENMM_CPU_THREADS", "1")
    monkeypatch.setattr(plan, "FEWEST_ITERATIONS", 3)  # the stand-ins are minimized
    for job in plan.JOBS.values():
        run_job(job, folder, tmp_path, 1e-4)
    runs = results.read_runs(tmp_path)
    assert runs.files.keys() == plan.JOBS.keys()
    for row in checks.evaluate(runs):
        # So few samples cannot give a slope, and nothing this short may count as a plain pass.
        assert "±" in row.ours or ("slope" in row.quantity and row.verdict.startswith("open"))
        assert row.verdict != "pass"
    for engine in plan.ENGINES:
        assert 0 < runs.series("folded", engine, "rmsd")[-1] < 0.1
        assert runs.series("liquid", engine, "radial_distribution")[:, 20:40].mean() == (
            pytest.approx(1, abs=0.1)
        )
        assert np.ptp(runs.series("peptide_ff19sb", engine, "density", "heat")) == 0
        # Each stage has only a few volume moves, and all may be rejected.
        assert any(
            np.ptp(runs.series(case, engine, "density", stage))
            for case in plan.PROTOCOL_CASES
            for stage in ("compress", "relax")
        )

    result = CliRunner().invoke(validate.app, ["analyse", str(tmp_path), "--out", str(tmp_path)])
    assert result.exit_code == 1
    assert "| `opc_water`, density (g/ml) |" in result.output
    assert len(list(tmp_path.glob("*.png"))) == 3


@pytest.mark.parametrize("thermostat", ["rescale", "berendsen"])
def test_only_the_wrong_thermostat_fails(thermostat, folder, tmp_path):
    label = f"kinetic-{thermostat}"
    run_changed(f"{label}.mlx-md", folder, tmp_path, steps=1500, every=5, settle=100, friction=100)
    runs = results.read_runs(tmp_path)
    kinetic = runs.series(label, plan.OURS, "kinetic")
    assert runs.fact(label, plan.OURS, "degrees_of_freedom") == 597
    by_mean, by_width = estimates.kinetic_temperatures(kinetic, 597, 300)
    assert by_mean.deviation(300) < 3
    assert by_mean.error < 2
    assert (by_width.deviation(300) < 3) == (thermostat != "berendsen")
    assert by_width.error < 25


def test_a_failed_job_stops_no_other_and_a_finished_one_is_not_repeated(folder, tmp_path):
    partial = tmp_path / "inputs"
    partial.mkdir()
    (partial / "smooth_water.mlxmd.gz").write_bytes((folder / "smooth_water.mlxmd.gz").read_bytes())

    def run(*options):
        command = [sys.executable, TOOLS / "validate.py", "run", "halving", "--inputs", partial]
        command += ["--out", tmp_path, *options]
        return subprocess.run(command, capture_output=True, text=True)

    first = run("--scale", "0.01")
    assert first.returncode == 1
    assert "not finished: halving.openmm;" in first.stderr
    assert "smooth_water.xml.gz" in first.stdout
    assert results.read_runs(tmp_path).files["halving.mlx-md"]["finished"]
    second = run("--scale", "0.01", "--limit-s", "0.2")
    assert "halving.mlx-md" not in second.stdout + second.stderr
    assert "stopped at the time limit" in second.stdout
    assert "use another folder" in run().stderr


def correlated(seed, count, memory=0.6):
    """Standard normal, with the statistical inefficiency (1 + memory) / (1 - memory)."""
    noise = np.random.default_rng(seed).normal(size=count + 100)
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise)[100:]


def test_error_bars_allow_for_correlation():
    errors = [estimates.mean(correlated(seed, 2000)).error for seed in range(20)]
    assert np.mean(errors) == pytest.approx(np.sqrt(4 / 2000), rel=0.2)
    times = np.linspace(0, 1, 1000)
    assert estimates.slope(times, 30 * times + correlated(0, 1000)).deviation(30) < 1


@pytest.mark.parametrize("width", [1, 0.75])
def test_slopes_tell_a_narrow_distribution_from_the_right_one(width):
    """Tilting a Gaussian by exp(s x) moves it by s times its variance."""
    first, second = (width * correlated(seed, 1500) for seed in (1, 2))
    shift = 190**2 * (1 / 300 - 1 / 308) / BOLTZMANN
    energies = [190 * first - 36_000, 190 * second - 36_000 + shift]
    shift = 0.25**2 * 300 * 0.0602214 / (300 * BOLTZMANN)
    volumes = [27 + 0.25 * first, 27 + 0.25 * second - shift]
    for slope in [
        estimates.energy_slope(energies, [300, 308]),
        estimates.volume_slope(volumes, [1, 301], 300),
    ]:
        assert slope.deviation(width**-2) < 3
        assert (slope.deviation(1) < 3) == (width == 1)


def test_diffusion_and_structure_of_a_random_walk(folder):
    given = inputs.load(folder, "water", None)
    random, observer = np.random.default_rng(0), observables.Observer(given)

    class Gas:
        box = given.system.box
        positions = random.uniform(size=(300, 3)) @ box

    squares, shells = [], []
    for _ in range(400):
        # D is 0.005 nm^2/ps, and the common motion must not count.
        Gas.positions = Gas.positions + random.normal(0.3, np.sqrt(2 * 0.005), (300, 3))
        sample = observables.Sample(observer, Gas)
        squares.append(sample.squared_displacements)
        shells.append(sample.radial_distribution)
    assert np.mean(shells, axis=0)[:50] == pytest.approx(1, abs=0.08)
    series = {"main/time": np.arange(1, 401), "main/squared_displacements": np.array(squares)}
    rows = checks.evaluate(results.Runs({"liquid.mlx-md": series}))
    (row,) = (row for row in rows if "diffusion" in row.quantity)
    assert float(row.ours.split()[0]) == pytest.approx(5, rel=0.06)
    assert row.verdict == "open: no data from liquid.openmm"

"""The barostat's modes on the command line, and the log's pressure tensor and conserved energy."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import mdtraj
import numpy as np
import openmm
import pytest
from numpy.testing import assert_allclose

import mlx_md
from argon import EDGE, assert_same_job, write_argon
from command_line import assert_same_run, header_of, log_of, refusal, succeed
from mlx_md import files
from mlx_md.jobs import Run, RunFolder
from mlx_md.replicas import read_exchanges
from mlx_md.sampling.exchange import Sample

R, BAR = 8.314462618e-3, 6.02214076e-2  # in kJ/mol/K and kJ/mol/nm^3
PRESSURE = "--pressure 1500 --barostat-every 1 --temperature 200 --seed 1"
EXCHANGE = (
    "--pressure 1500 --surface-tension 100 --barostat-every 1 --seed 1 --temperatures 200 260 "
    "--exchange-every 2 --report-every 10 --frame-every 10"
)
BETAS = 1 / (R * np.array([200, 260]))


@pytest.fixture(autouse=True)
def _in_a_folder_with_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_argon("argon.mlxmd")


def run(out, options, source="argon.mlxmd", steps=2):
    return header_of(succeed(f"run {source} --out {out} --steps {steps} {options}"))


def barostat_of(folder):
    with Run.open(folder) as opened:
        return opened.simulation.barostat


@pytest.mark.parametrize(
    ("option", "words", "mode", "lengths", "tilts"),
    [
        ("--anisotropic", "anisotropic, 1500 bar", {"anisotropic": True}, 3, 0),
        ("--flexible-cell", "flexible cell, 1500 bar", {"flexible": True}, 3, 3),
        (
            "--surface-tension -20",
            "semi-isotropic, 1500 bar, surface tension -20 bar nm",
            {"semi_isotropic": True, "surface_tension": -20},
            2,
            0,
        ),
    ],
)
def test_a_mode_acts_is_resumed_and_is_kept(option, words, mode, lengths, tilts):
    options = f"{PRESSURE} {option} --report-every 10 --frame-every 10"
    assert run("a", options, steps=80)["barostat"] == f"Monte Carlo, {words}, every 1 steps"
    box = files.read_state("a").box
    assert (len(set(np.diag(box).round(6))), np.count_nonzero(np.tril(box, -1))) == (lengths, tilts)

    run("resumed", options, steps=33)
    succeed("resume resumed --steps 80")
    assert_same_run(Path("resumed"), Path("a"))

    header = run("b", "", source="a")
    assert words.replace(", 1500 bar", "") in header["kept"]
    assert barostat_of("b") == mlx_md.MonteCarloBarostat(1500, 1, **mode)


@pytest.mark.parametrize(
    ("first", "second", "mode"),
    [
        ("--surface-tension 5", "--semi-isotropic", {"semi_isotropic": True, "surface_tension": 5}),
        ("--surface-tension 5", "--surface-tension 0", {"semi_isotropic": True}),
        ("--surface-tension 5", "--isotropic", {}),
        ("--surface-tension 5", "--anisotropic", {"anisotropic": True}),
        ("--anisotropic", "--flexible-cell", {"flexible": True}),
        ("--anisotropic", "--surface-tension 5", {"semi_isotropic": True, "surface_tension": 5}),
        ("--flexible-cell", "--isotropic", {}),
    ],
)
def test_a_mode_replaces_that_of_the_last_stage(first, second, mode):
    run("a", f"{PRESSURE} {first}")
    run("b", second, source="a")
    assert barostat_of("b") == mlx_md.MonteCarloBarostat(1500, 1, **mode)


def test_constant_volume_ends_the_mode_and_the_tension():
    run("a", f"{PRESSURE} --surface-tension 5")
    assert "tension" not in run("b", "--constant-volume", source="a")["kept"]
    run("c", "--pressure 1", source="b")
    assert barostat_of("c") == mlx_md.MonteCarloBarostat(1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--steps 2 --anisotropic", "--anisotropic needs --pressure"),
        ("--steps 2 --flexible-cell", "--flexible-cell needs --pressure"),
        ("--steps 2 --surface-tension 0", "--surface-tension needs --pressure"),
        ("--steps 2 --pressure 1 --anisotropic --flexible-cell", "not both"),
        ("--steps 2 --pressure 1 --anisotropic --semi-isotropic", "not both"),
        ("--steps 2 --pressure 1 --surface-tension 1 --isotropic", "not both"),
        ("--steps 2 --pressure 1 --surface-tension 1 --flexible-cell", "not both"),
        ("--steps 2 --pressure 1 --surface-tension nan", "--surface-tension must be from"),
        ("--steps 2 --pressure 1 --anisotropic --box-nm 1.2 1.2 1.2 90 90 85", "rectangular"),
        ("--steps 2 --pressure 1 --anisotropic --box-nm 1.2 1.2 1.2 90 90 85 --replicas 2", "rect"),
        ("--minimize --flexible-cell", "no effect on a minimization"),
        ("--minimize --log-pressure-tensor", "no effect on a minimization"),
        ("--minimize --log-conserved", "no effect on a minimization"),
        ("--steps 2 --log-conserved", "such as verlet or rescale"),
        ("--steps 2 --log-conserved --integrator VRORV", "such as verlet or rescale"),
        ("--steps 2 --log-conserved --integrator rescale --pressure 1", "a constant volume"),
        ("--steps 2 --log-conserved --integrator rescale --temperatures 1 2", "each exchange"),
    ],
)
def test_what_would_have_no_effect_or_meaning_is_refused(options, cause):
    assert cause in refusal(f"run argon.mlxmd --out a {options}")
    assert not Path("a").exists()


def test_two_modes_in_a_record_are_refused_by_name():
    run("a", f"{PRESSURE} --anisotropic")
    path = Path("a/run.json")
    record = json.loads(path.read_text())
    record["settings"]["flexible_cell"] = True
    path.write_text(json.dumps(record))
    assert "run.json: cannot be read" in refusal("resume a --steps 4")


def test_a_cell_that_tilts_past_half_a_box_stays_right_in_every_file(monkeypatch):
    # The same crystal, in a box whose three tilts all start at one half.
    start = files.read_input("argon.mlxmd")
    box = EDGE * np.array([[1, 0, 0], [0.5, 1, 0], [0.5, 0.5, 1]])
    files.write_prepared("edge.mlxmd", files.Input(replace(start.system, box=box), start.positions))
    boxes, write_outputs = [], Run.write_outputs

    def note_the_box(run):
        write_outputs(run)
        boxes.append(run.simulation.box)

    with monkeypatch.context() as patch:
        patch.setattr(Run, "write_outputs", note_the_box)
        run("a", f"{PRESSURE} --flexible-cell --frame-every 1 --report-every 1", "edge.mlxmd", 100)

    def tilts(boxes):
        return abs(np.tril(boxes, -1) / np.diagonal(boxes, 0, 1, 2)[:, None]).max(axis=(1, 2))

    written = mdtraj.load("a/trajectory.xtc", top="a/topology.pdb").unitcell_vectors
    assert tilts(np.array(boxes)).max() > 0.501 > tilts(written).max()
    multiples = written @ np.linalg.inv(boxes)
    assert_allclose(multiples, np.rint(multiples), atol=1e-4)
    assert_allclose(np.linalg.det(multiples), 1, atol=1e-4)

    state = openmm.XmlSerializer.deserialize(Path("a/state.xml").read_text())
    openmm.System().setDefaultPeriodicBoxVectors(*state.getPeriodicBoxVectors())
    for source in ("a", "a/checkpoint.mlxmd"):
        total = json.loads(succeed(f"energy {source} --json"))["total"]
        assert total == pytest.approx(log_of("a")["potential_kj_mol"][-1], abs=0.01)
    assert "flexible cell" in run("b", "", source="a")["barostat"]


def enthalpies_of(found, tension):
    return found.potentials + BAR * (1500 * found.volumes - tension * found.areas)


def test_reduced_potentials_count_the_surface_tension_also_after_a_resume():
    run("a", EXCHANGE, steps=15)
    succeed("resume a --steps 40")
    found = read_exchanges("a")
    for state, replica in enumerate(found.replicas[-1]):
        box = files.read_state(RunFolder("a").replica(replica)).box
        assert found.areas[-1, state] == pytest.approx(box[0, 0] * box[1, 1])
    expected = np.outer(BETAS, enthalpies_of(found, 100).T)
    assert_allclose(found.reduced_potentials()[0], expected, atol=1e-6)
    run("unbroken", EXCHANGE, steps=40)
    assert_same_job(Path("a"), Path("unbroken"))


def test_the_surface_tension_decides_swaps(monkeypatch):
    # The areas of so small a box differ too little to decide many, so these are made up.
    of, random = Sample.of, np.random.default_rng(0)
    monkeypatch.setattr(Sample, "of", lambda each: of(each)._replace(area=random.uniform(0, 30)))
    run("a", EXCHANGE, steps=60)
    found, settings = read_exchanges("a"), RunFolder("a").read_settings()
    with open("a/exchange.csv") as stream:
        accepted = [row["accepted"] == "1" for row in csv.DictReader(stream)][::2]
    thresholds = [np.log1p(-settings.random(0, 1, int(step)).random()) for step in found.steps]

    def decisions(tension):
        gains = np.diff(BETAS) * np.diff(enthalpies_of(found, tension))[:, 0]
        return (thresholds <= gains).tolist()

    assert accepted == decisions(100) != decisions(0)


def test_the_logged_tensor_is_that_of_the_final_state_from_one_evaluation(monkeypatch):
    steps, pressure_tensor = [], mlx_md.Simulation.pressure_tensor

    def counted(simulation):
        steps.append(simulation.step)
        return pressure_tensor(simulation)

    with monkeypatch.context() as patch:
        patch.setattr(mlx_md.Simulation, "pressure_tensor", counted)
        run("a", "--log-pressure --log-pressure-tensor --report-every 20 --seed 1", steps=40)
    assert steps == [0, 20, 40]  # the first gives the names of the columns
    with Run.open("a") as opened:
        tensor, pressure = opened.simulation.pressure_tensor(), opened.simulation.pressure()
    last = {name: column[-1] for name, column in log_of("a").items()}
    names = [["xx", "xy", "xz"], ["xy", "yy", "yz"], ["xz", "yz", "zz"]]
    logged = [[last[f"pressure_{name}_bar"] for name in row] for row in names]
    assert_allclose(logged, tensor, atol=0.1)
    assert last["pressure_bar"] == pytest.approx(pressure, abs=0.1)
    run("b", "--log-pressure-tensor")
    assert list(log_of("b"))[9:-4] == [
        f"pressure_{n}_bar" for n in ["xx", "yy", "zz", "xy", "xz", "yz"]
    ]


@pytest.mark.parametrize("integrator", ["verlet", "VRV"])
def test_without_a_bath_the_conserved_energy_is_the_total(integrator):
    run("a", f"--integrator {integrator} --log-conserved")
    log = log_of("a")
    assert list(log)[9:-4] == ["conserved_kj_mol"]
    assert_allclose(log["conserved_kj_mol"], log["total_kj_mol"], atol=1e-3)


def test_the_conserved_energy_holds_while_a_thermostat_heats_and_across_a_resume():
    options = "--integrator rescale --friction 20 --heat-from 50 --log-conserved --seed 1"
    run("a", f"{options} --report-every 10", steps=100)
    succeed("resume a --steps 200")
    log = log_of("a")
    assert list(log)[9:-4] == ["conserved_kj_mol", "heat"]
    assert np.ptp(log["conserved_kj_mol"]) < 0.02 * np.ptp(log["total_kj_mol"])
    assert log["heat"][0] - log["heat"][-1] == pytest.approx(
        log["total_kj_mol"][-1] - log["total_kj_mol"][0], rel=0.02
    )

"""Exchanges leave each temperature's distribution as it is."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from argon import write_argon
from command_line import log_of, succeed
from mlx_md import files
from mlx_md.replicas import read_exchanges
from mlx_md.sampling.exchange import Ladder, Sample, enthalpy

pymbar = pytest.importorskip("pymbar")

R, BAR = 8.314462618e-3, 6.02214076e-2  # in kJ/mol/K and kJ/mol/nm^3
EVERY, SKIPPED = 10, 15  # steps between samples, and samples taken for equilibration
COMMON = f"argon.mlxmd --timestep-fs 20 --friction 10 --frame-every 0 --report-every {EVERY}"


@pytest.fixture(autouse=True)
def _in_a_folder_with_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_argon("argon.mlxmd")


def mean_and_error(series):
    inefficiency = pymbar.timeseries.statistical_inefficiency(series)
    return series.mean(), series.std(ddof=1) * np.sqrt(inefficiency / len(series))


def assert_same_distribution(a, b):
    """A GPU draws other samples each time, so a sound run must hardly ever fail."""
    (mean_a, error_a), (mean_b, error_b) = mean_and_error(a), mean_and_error(b)
    assert abs(mean_a - mean_b) < 4.5 * np.hypot(error_a, error_b)
    thinned = [x[pymbar.timeseries.subsample_correlated_data(x)] for x in (a, b)]
    assert stats.ks_2samp(*thinned).pvalue > 1e-4


@pytest.mark.parametrize(
    ("temperatures", "pressure", "steps"), [((160, 210, 280), 0, 1600), ((200, 240), 1500, 1600)]
)
def test_each_temperature_matches_an_independent_run(temperatures, pressure, steps):
    common = f"{COMMON} --steps {steps}" + f" --pressure {pressure} --barostat-every 2" * (
        pressure > 0
    )
    ladder = " ".join(map(str, temperatures))
    succeed(f"run {common} --out a --seed 1 --temperatures {ladder} --exchange-every {EVERY}")
    found = read_exchanges("a")
    assert ((found.acceptance > 0.1) & (found.acceptance < 0.9)).all()
    assert found.round_trips.sum() > 2

    # MBAR's estimate at each temperature rests on the samples of all.
    mbar = pymbar.MBAR(*found.reduced_potentials(slice(SKIPPED, None)))
    reweighted = mbar.compute_expectations(found.potentials[SKIPPED:].T.ravel())["mu"]
    for state, temperature in enumerate(temperatures):
        succeed(f"run {common} --out {temperature} --seed 2 --temperature {temperature}")
        alone = {name: column[SKIPPED:] for name, column in log_of(temperature).items()}
        energies = found.potentials[SKIPPED:, state]
        assert_same_distribution(energies, alone["potential_kj_mol"])
        if pressure:
            assert_same_distribution(found.volumes[SKIPPED:, state], alone["volume_nm3"])
        mean, error = mean_and_error(alone["potential_kj_mol"])
        assert abs(reweighted[state] - mean) < 4.5 * np.hypot(error, mean_and_error(energies)[1])

    # A swap that raises the joint Boltzmann weight is never refused.
    with open("a/exchange.csv") as stream:
        rows = {(row["step"], row["replica"]): row for row in csv.DictReader(stream)}

    def reduced(row, at):
        energy = float(row["potential_kj_mol"]) + BAR * pressure * float(row["volume_nm3"])
        return energy / (R * float(at["thermostat_k"]))

    pairs = [(a, rows[step, a["partner"]]) for (step, _), a in rows.items() if a["partner"]]
    costs = [reduced(a, b) + reduced(b, a) - reduced(a, a) - reduced(b, b) for a, b in pairs]
    outcomes = np.array([int(a["accepted"]) for a, _ in pairs])
    assert outcomes[np.array(costs) < 0].all()
    chances = np.exp(-np.maximum(costs, 0))  # each attempt is there twice
    assert abs((outcomes - chances).sum()) < 4.5 * np.sqrt(2 * (chances * (1 - chances)).sum())

    record = json.loads(Path("a/completed.json").read_text())
    assert record["acceptance"] == pytest.approx(found.acceptance)
    assert record["round_trips"] == found.round_trips.tolist()


def test_an_exchange_keeps_exact_samples_exact():
    """Springs and an ideal gas: U and PV follow gamma distributions, of scale kT."""
    temperatures, pressure, trials = np.array([300.0, 360, 450, 520]), 200.0, 4000
    random, after = np.random.default_rng(0), []
    for step in range(trials):
        ladder = Ladder.start(4)
        ladder.states = random.permutation(4).tolist()
        kt = R * temperatures[ladder.states]
        energies, volumes = random.gamma(12, kt), random.gamma(9, kt) / (BAR * pressure)
        ladder.exchange(temperatures, enthalpy(Sample(energies, volumes), pressure), step, random)
        after.append(np.array([energies, BAR * pressure * volumes])[:, np.argsort(ladder.states)])
    scaled = np.array(after) / (R * temperatures)
    for state in range(4):
        for kind, shape in enumerate((12, 9)):
            assert stats.kstest(scaled[:, kind, state], stats.gamma(shape).cdf).pvalue > 1e-3


def test_a_round_trip_goes_from_the_bottom_to_the_top_and_back():
    random = np.random.default_rng(0)
    ladder, paths = Ladder.start(3), [[0], [1], [2]]
    for step in range(1, 41):
        ladder.exchange([300, 310, 320], [0.0] * 3, step, random)  # so every swap is accepted
        for path, state in zip(paths, ladder.states, strict=True):
            path.append(state)
        ends = ["".join(str(state) for state in path if state != 1).lstrip("2") for path in paths]
        assert ladder.round_trips == [text.count("20") for text in ends]
    assert min(ladder.round_trips) > 4
    assert (ladder.acceptance, ladder.attempts) == ([1, 1], [20, 20])


def test_a_swap_scales_velocities_and_leaves_positions():
    line = f"run {COMMON} --steps 10 --seed 1 --temperatures 200 200.1"
    succeed(f"{line} --out swapped --exchange-every 10")
    assert json.loads(Path("swapped/completed.json").read_text())["final_temperatures"] == [
        200.1,
        200,
    ]
    succeed(f"{line} --out kept --exchange-every 11")
    for replica, ratio in ("replica-000", 200.1 / 200), ("replica-001", 200 / 200.1):
        swapped, kept = (files.read_state(f"{name}/{replica}") for name in ("swapped", "kept"))
        np.testing.assert_allclose(swapped.positions, kept.positions, atol=1e-5)
        squares = (swapped.velocities**2).sum() / (kept.velocities**2).sum()
        assert squares == pytest.approx(ratio, abs=2e-5)
    assert read_exchanges("kept").potentials.shape == (0, 2)

"""The estimators, on samples of distributions whose free energies are known."""

import math
import subprocess
import sys

import numpy as np
import pytest
from scipy.signal import lfilter

import mlx_md
from mlx_md.free_energy import NoOverlap, Samples, estimate
from mlx_md.system import BOLTZMANN

KT = BOLTZMANN * 300
LADDER = mlx_md.Decoupling([0], coulomb=(1, 0), lennard_jones=(1, 0.5, 0))
WIDTHS = np.array([1, 1.3, 1.6, 2])


def normal(random, count, replicas, memory):
    """Standard normal series, each value of which keeps so much of the one before."""
    noise = random.normal(size=(count + 200, replicas)) * math.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], noise, axis=0)[200:]


def samples_of(method, values, states=None):
    count, replicas = values.shape[:2]
    states = np.tile(np.arange(replicas), (count, 1)) if states is None else states
    return Samples(method, 300, np.arange(count), 0.5 * np.arange(count), states, values)


def wells(random, count, spacing=1.5, memory=0.0, drift=0.0):
    """Harmonic states, whose replicas take a new one at each step but keep their memory."""
    states = random.permuted(np.tile(np.arange(4), (count, 1)), axis=1)
    x = spacing * states + WIDTHS[states] * (normal(random, count, 4, memory) + drift)
    reduced = ((x[..., None] - spacing * np.arange(4)) / WIDTHS) ** 2 / 2
    return samples_of(LADDER, np.pad(reduced, [(0, 0), (0, 0), (0, 2)]), states)


def test_errors_agree_with_the_scatter_of_correlated_runs():
    random = np.random.default_rng(0)
    results = [estimate(wells(random, 600, memory=0.8)).difference for _ in range(40)]
    values, errors = np.transpose([(each.delta_g, each.error) for each in results])
    assert values.mean() == pytest.approx(-KT * math.log(2), abs=3 * errors.mean() / 40**0.5)
    assert values.std(ddof=1) / errors.mean() == pytest.approx(1, abs=0.3)


def test_independent_samples_have_the_error_of_pymbar():
    samples = wells(np.random.default_rng(1), 2000)
    result = estimate(samples)
    import pymbar

    kept = samples[round(result.dropped / 0.5) :]
    theirs = pymbar.MBAR(*kept.reduced_potentials()).compute_free_energy_differences()
    assert result.difference.delta_g == pytest.approx(KT * theirs["Delta_f"][0, -1], abs=1e-6)
    assert result.difference.error == pytest.approx(KT * theirs["dDelta_f"][0, -1], rel=0.15)
    for curve in result.difference.forward, result.difference.backward:
        np.testing.assert_allclose(curve[-1], [result.difference.delta_g, result.difference.error])
    half = pymbar.MBAR(*kept[: len(kept) // 2].reduced_potentials()).f_k[-1]
    assert result.difference.forward[4, 0] == pytest.approx(KT * half, abs=0.01)


@pytest.mark.parametrize("size", [0, 1e-9, 1e-4])
def test_states_that_hardly_differ(size):
    """As those of methane's charges do."""
    samples = wells(np.random.default_rng(6), 100, spacing=0)
    samples.values[...] = 20 + size * samples.values
    assert abs(estimate(samples).difference.delta_g) <= 10 * size + 1e-9


def test_jax_is_not_imported(tmp_path):
    (tmp_path / "jax.py").write_text("raise SystemExit('JAX was imported')")
    script = (
        "from mlx_md.sampling.estimators import _pymbar\nwith _pymbar(): print('quiet')\nimport jax"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("quiet\n", "JAX was imported\n")


def test_an_unequilibrated_start_is_dropped():
    drift = 2 * np.exp(-np.arange(2000) / 100)[:, None]
    result = estimate(wells(np.random.default_rng(2), 2000, drift=drift))
    assert 100 < result.dropped < 400
    assert result.difference.delta_g == pytest.approx(
        -KT * math.log(2), abs=3 * result.difference.error
    )


@pytest.mark.parametrize("spacing", [8, 100])
def test_states_that_do_not_overlap_give_no_number(spacing):
    with pytest.raises(NoOverlap, match=r"the states 0 and 1 overlap by 0\.0"):
        estimate(wells(np.random.default_rng(3), 500, spacing))


def test_umbrellas_give_a_known_profile_within_its_errors():
    random, centers = np.random.default_rng(4), np.linspace(-np.pi, np.pi, 16, endpoint=False)
    method, grid = mlx_md.Umbrella([[0]] * 4, centers), np.linspace(-np.pi, np.pi, 3601)
    profile = 8 * np.cos(grid) + 3 * np.sin(2 * grid)
    offsets = np.angle(np.exp(1j * (grid - centers[:, None])))
    weights = np.exp(-(profile + method.force_constant / 2 * offsets**2) / KT)
    x = np.transpose([random.choice(grid, 1500, p=each / each.sum()) for each in weights])
    recorded = np.pad(x.reshape(-1, 1, 1), [(0, 0), (0, 1), (0, 3)])
    values = method.values(recorded, None, KT).reshape(*x.shape, -1)
    found = estimate(samples_of(method, values), bins=36).profile

    def normalized(free):
        return free + KT * np.log(np.exp(-free / KT).sum())

    exact = -KT * np.log(np.exp(-profile[:-1] / KT).reshape(36, -1).sum(axis=1))
    misses = (normalized(found.free_energy) - normalized(exact)) / found.error
    assert found.error.max() < 0.4
    assert 0.4 < np.sqrt(np.mean(misses**2)) < 2


def test_hills_give_a_known_profile():
    """Each sample is drawn from the distribution that the bias so far leaves."""
    random, method = np.random.default_rng(5), mlx_md.Metadynamics([[0]] * 4, 300)
    grid = np.linspace(-np.pi, np.pi, 360, endpoint=False) + np.pi / 360
    profile, bias, rows = 12 * np.cos(grid) + 5 * np.sin(2 * grid), np.zeros((4, 360)), []
    for _ in range(3000):
        at = np.argmax(random.gumbel(size=bias.shape) - (profile + bias) / KT, axis=1)
        heights = np.exp(-bias[range(4), at] / (9 * KT))
        offsets = (grid - grid[at, None] + np.pi) % (2 * np.pi) - np.pi
        bias += heights[:, None] * np.exp(-0.5 * (offsets / method.width) ** 2)
        rows.append(np.c_[grid[at], heights])
    found = estimate(samples_of(method, np.array(rows)), bins=24).profile
    misses = found.free_energy + KT * np.log(np.exp(-profile / KT).reshape(24, -1).sum(axis=1))
    assert np.abs(misses - misses.mean()).max() < 0.7
    assert 0.4 < misses.std() / np.sqrt(np.mean(found.error**2)) < 2.5


def test_boresch_release_meets_the_published_formula_when_stiff():
    r, first, second, kr, ka = 0.6, 1.2, 1.9, 4e6, 8e4
    boresch = mlx_md.Boresch(range(6), [r, first, second, 3.1, -1, 0.2], (kr, ka))
    product = 8 * math.pi**2 * 1.66054 * math.sqrt(kr * ka**5)
    published = KT * math.log(
        product / (r**2 * math.sin(first) * math.sin(second) * (2 * math.pi * KT) ** 3)
    )
    assert boresch.release_energy(300) == pytest.approx(-published, abs=1e-3)

"""The statistic of `tools/benchmark.py compare`, on made-up times whose true ratio is known."""

import numpy as np
import pytest

import benchmark_compare


def ratios(true_ratio, process_scatter, trials=200, sweeps=24, processes=3):
    """The host wanders by 10% between sweeps and 3% within one, and 1 slice in 30 stalls."""
    random = np.random.default_rng(0)
    shape = (trials, 2, sweeps, processes)
    times = random.lognormal(0, 0.03, shape) * random.lognormal(0, 0.1, (trials, 1, sweeps, 1))
    times *= random.lognormal(0, process_scatter, (trials, 2, 1, processes))
    times *= np.where(random.random(shape) < 1 / 30, 5, 1)
    return np.transpose([benchmark_compare.ratio_of(true_ratio * a, b) for a, b in times])


@pytest.mark.parametrize("true_ratio", [1.0, 1.06])
def test_three_percent_is_resolved_despite_wander_and_stalls(true_ratio):
    estimate, _, _ = ratios(true_ratio, process_scatter=0.005)
    assert estimate.mean() == pytest.approx(true_ratio, abs=0.003)
    assert abs(estimate - true_ratio).max() < 0.03


def test_the_interval_covers_differences_between_processes():
    _, low, high = ratios(1.03, process_scatter=0.04)
    assert np.mean((low < 1.03) & (high > 1.03)) == pytest.approx(0.9, abs=0.06)


def test_a_process_that_fails_gives_a_failed_row(tmp_path):
    options = benchmark_compare.Options(tmp_path, "CPU", processes=1, seconds=0, slice_seconds=0)
    (result,) = benchmark_compare.compare(tmp_path, ["dhfr"], options)  # there are no cells
    assert "FAILED: a process of" in benchmark_compare.describe(result)

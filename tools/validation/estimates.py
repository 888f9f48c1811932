"""Numbers with standard errors, from series whose samples are correlated."""

import logging
import math
from typing import NamedTuple

import numpy as np

from mlx_md.model.units import BAR
from mlx_md.system import BOLTZMANN

logging.getLogger("pymbar").setLevel(logging.ERROR)  # it gives advice when it is imported

import physical_validation as pv  # noqa: E402
from pymbar.timeseries import statistical_inefficiency  # noqa: E402

BLOCKS = 10
TAILS = 0.001  # the share of samples that physical_validation cuts from each end


class TooFewSamples(ValueError):
    pass


class Estimate(NamedTuple):
    value: float
    error: float

    def __str__(self) -> str:
        if not 0 < self.error < math.inf:
            return f"{self.value:.4g} ± {self.error:g}"
        digits = max(1 - math.floor(math.log10(self.error)), 0)
        return f"{self.value:.{digits}f} ± {self.error:.{digits}f}"

    def times(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.error * abs(factor))

    def over(self, other: "Estimate") -> "Estimate":
        ratio = self.value / other.value
        return Estimate(ratio, math.hypot(self.error, ratio * other.error) / abs(other.value))

    def deviation(self, other: "Estimate | float") -> float:
        """The distance in combined standard errors."""
        value, error = other if isinstance(other, Estimate) else (other, 0.0)
        combined = math.hypot(self.error, error)
        return abs(self.value - value) / combined if combined else math.inf


def blocks(series: np.ndarray, count: int = BLOCKS, shortest: int = 2) -> list[np.ndarray]:
    if len(series) < shortest * count:
        raise TooFewSamples(f"only {len(series)} samples")
    return np.array_split(series, count)


def independent_mean(values: list[float]) -> Estimate:
    return Estimate(float(np.mean(values)), float(np.std(values, ddof=1) / np.sqrt(len(values))))


def mean(series: np.ndarray) -> Estimate:
    """The error is the larger of those from blocks and from the autocorrelation function."""
    error = independent_mean([block.mean() for block in blocks(series, shortest=1)]).error
    if np.ptp(series):
        error = max(error, series.std() * np.sqrt(statistical_inefficiency(series) / len(series)))
    return Estimate(float(series.mean()), float(error))


def slope(times: np.ndarray, values: np.ndarray) -> Estimate:
    """By least squares. The error is that of five blocks' slopes, which covers a random walk."""
    parts = blocks(np.column_stack([times, values]), 5)
    error = independent_mean([np.polyfit(*part.T, 1)[0] for part in parts]).error
    return Estimate(float(np.polyfit(times, values, 1)[0]), error)


def fluctuation(series: np.ndarray) -> Estimate:
    """The standard deviation within blocks, so that a slow drift does not count."""
    return independent_mean([block.std(ddof=1) for block in blocks(series)])


def kinetic_temperatures(
    kinetic: np.ndarray, freedom: int, temperature: float
) -> tuple[Estimate, Estimate]:
    """Those that the mean and the width of the kinetic energy imply, by physical_validation."""
    kinetic = _uncorrelated(kinetic)
    # Only the count of degrees of freedom is read from the system.
    system = pv.data.SystemData(freedom, 2 * freedom, 0, 0)
    data = _data("NVT", temperature, None, kinetic_energy=kinetic)
    data.system = system
    deviations = pv.kinetic_energy.distribution(
        data, verbosity=0, bs_repetitions=1000, bootstrap_seed=1, data_is_uncorrelated=True
    )
    values = np.array([2 * kinetic.mean() / freedom, np.sqrt(2 / freedom) * kinetic.std()])
    values /= BOLTZMANN
    by_mean, by_width = map(Estimate, values, np.abs(values - temperature) / deviations)
    return by_mean, by_width


def energy_slope(energies: list[np.ndarray], temperatures: list[float]) -> Estimate:
    """The slope of ln(P2(U) / P1(U)) at constant volume, over what it should be."""
    series = [_uncorrelated(values, TAILS) for values in energies]
    pair = [
        _data("NVT", temperature, None, potential_energy=values)
        for values, temperature in zip(series, temperatures, strict=True)
    ]
    return _relative_slope(series, pair, (1 / temperatures[0] - 1 / temperatures[1]) / BOLTZMANN)


def volume_slope(volumes: list[np.ndarray], pressures: list[float], temperature: float) -> Estimate:
    """The slope of ln(P2(V) / P1(V)) at constant pressure, over what it should be."""
    series = [_uncorrelated(values, TAILS) for values in volumes]
    # The package asks for energies, but between two pressures it does not use them.
    pair = [
        _data("NPT", temperature, pressure, volume=values, potential_energy=0 * values)
        for values, pressure in zip(series, pressures, strict=True)
    ]
    expected = BAR * (pressures[0] - pressures[1]) / (BOLTZMANN * temperature)
    return _relative_slope(series, pair, expected)


def _relative_slope(
    series: list[np.ndarray], pair: list[pv.data.SimulationData], expected: float
) -> Estimate:
    first, second, *_ = pv.util.trajectory.overlap(*series)
    if min(len(first), len(second)) < 10:
        raise TooFewSamples("the two distributions hardly overlap")
    try:
        (deviation,) = pv.ensemble.check(*pair, verbosity=0, data_is_uncorrelated=True)
    except pv.util.error.InputError as error:
        raise TooFewSamples("the two distributions hardly overlap") from error
    # The check returns only its distance in standard errors, so repeat its fit for the value.
    middle = (first.mean() + second.mean()) / 2
    (_, fitted), _ = pv.util.ensemble.do_max_likelihood_fit(
        first - middle, second - middle, 1, 1, np.array([0, expected]), verbose=False
    )
    return Estimate(fitted / expected, abs(fitted / expected - 1) / deviation)


def _uncorrelated(series: np.ndarray, tails: float | None = None) -> np.ndarray:
    blocks(series)
    if not np.ptp(series):
        raise TooFewSamples("the series never changes")
    return pv.util.trajectory.prepare(series, cut=tails, verbosity=0)


def _data(
    kind: str, temperature: float, pressure: float | None, **series: np.ndarray
) -> pv.data.SimulationData:
    # The checks need the number of atoms and the volume only to be equal within a pair.
    state = {"volume": 1.0} if pressure is None else {"pressure": pressure}
    return pv.data.SimulationData(
        units=pv.data.UnitData.units("GROMACS"),
        ensemble=pv.data.EnsembleData(kind, natoms=1, temperature=temperature, **state),
        observables=pv.data.ObservableData(**series),
    )

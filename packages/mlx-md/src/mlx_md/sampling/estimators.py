"""Free energies and their errors, from the samples of a run.

Replicas that exchange states are not independent, and a state's own samples look less correlated
than they are. So errors come from one time series for the whole ladder: by how much the samples of
each step move the estimate.
"""

import logging
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import scipy
from scipy.special import expit, logsumexp, softmax

from ..model.arrays import Floats
from ..model.units import thermal_energy
from .biases import AlongCoordinate, Metadynamics, Umbrella
from .decoupling import Decoupling
from .samples import Samples

LEAST_SAMPLES = 20
# Of two neighbors taken alone, of which equal states have 0.5: Klimovich, Shirts and Mobley,
# J. Comput. Aided Mol. Des. 29, 397 (2015).
LEAST_OVERLAP = 0.03
# A longer run is thinned to this many energies, which keeps the time and the memory bounded.
MOST_ENERGIES = 5_000_000
BINS, PARTS = 72, 10
LEAST_IN_A_BIN = 5  # samples


class NoOverlap(ValueError):
    """Two neighboring states have sampled too few of each other's configurations."""


@dataclass(frozen=True)
class Profile:
    """-kT ln p along a coordinate, where p is the probability density without any bias.

    Attributes:
        coordinate: "distance_nm", "angle_rad" or "dihedral_rad".
        centers: (bins,) in that unit.
        free_energy: (bins,) in kJ/mol, above the lowest. NaN where there are too few samples.
        error: (bins,) the standard error of -kT ln p, in kJ/mol.
        halves: (2, bins) `free_energy` from the earlier and the later half of the samples used.
    """

    coordinate: str
    centers: Floats
    free_energy: Floats
    error: Floats
    halves: Floats


@dataclass(frozen=True)
class Difference:
    """The free energy of decoupling, in kJ/mol.

    Attributes:
        delta_g: From the coupled state to the decoupled one, with `release`.
        error: Its standard error.
        release: Of freeing a restrained ligand to 1 mol/L. Zero without restraints.
        of_states: (states,) the free energy of each, above the first's.
        forward: (10, 2) `delta_g` and its error from the first tenth, fifth ... of what was used.
        backward: The same from the last.
    """

    delta_g: float
    error: float
    release: float
    of_states: Floats
    forward: Floats
    backward: Floats


@dataclass(frozen=True)
class Estimate:
    """What the samples of a run give.

    Attributes:
        difference: For a decoupling, and otherwise None.
        profile: For umbrella sampling and metadynamics, and otherwise None.
        dropped: The length of the start that was left out, in ps.
        used: The length of the rest, in ps.
        independent: How many independent samples of each state that is worth. None for
            metadynamics, as is `overlap`.
        overlap: (states, states) pymbar's overlap matrix.
    """

    difference: Difference | None
    profile: Profile | None
    dropped: float
    used: float
    independent: float | None = None
    overlap: Floats | None = None


def estimate(samples: Samples, bins: int = BINS) -> Estimate:
    """The free energy of a decoupling, or the profile along a coordinate.

    Args:
        samples: From `read_samples` or `mlx_md.Sampler.samples`.
        bins: Of a profile.

    Raises:
        NoOverlap: If two neighboring states do not overlap.
        ValueError: If there are too few samples.
    """
    if len(samples) < LEAST_SAMPLES:
        cause = f"{len(samples)} samples of each replica are too few"
        raise ValueError(f"{cause}; a free energy takes at least {LEAST_SAMPLES}")
    if not 2 <= bins <= 1000:
        raise ValueError(f"a profile has 2 to 1,000 bins, not {bins}")
    method, interval = samples.method, float(samples.times[1] - samples.times[0])
    if isinstance(method, Metadynamics):
        start = len(samples) // 2
        profile = _of_hills(method, samples, start, bins)
        return Estimate(None, profile, start * interval, (len(samples) - start) * interval)

    stride = math.ceil(len(samples) * method.states**2 / MOST_ENERGIES)
    values, kt = samples[::stride].by_state(), thermal_energy(samples.temperature)
    with _pymbar() as pymbar:
        start = _equilibrated_from(pymbar, values[..., : method.states])
        fit = _Fit(pymbar, values[start:, :, : method.states])
        shifts = fit.shifts[:, -1]
        inefficiency, difference, found = _inefficiency(pymbar, shifts), None, None
        if isinstance(method, Decoupling):
            release = method.boresch.release_energy(samples.temperature) if method.boresch else 0.0
            difference = _difference(kt * fit.free, kt * shifts, inefficiency, release)
        elif isinstance(method, Umbrella):
            found = _of_windows(pymbar, method, values[start:, :, -1], fit, kt, bins)
        overlap = fit.mbar.compute_overlap()["matrix"]
    dropped = start * stride * interval
    used = len(samples) * interval - dropped
    return Estimate(difference, found, dropped, used, len(shifts) / inefficiency, overlap)


@contextmanager
def _pymbar() -> Iterator[Any]:
    """It is slow to import, and logs advice and each solver that it tries as warnings."""
    logger = logging.getLogger("pymbar")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with _without_jax():
            import pymbar

        yield pymbar
    finally:
        logger.setLevel(level)


@contextmanager
def _without_jax() -> Iterator[None]:
    """pymbar has no switch for that. With JAX it compiles for many seconds, and takes most of the
    memory of a GPU on which the run may be going on."""
    modules: dict[str, Any] = sys.modules
    loaded, modules["jax"] = modules.get("jax"), None
    try:
        yield
    finally:
        del modules["jax"]
        modules.update({"jax": loaded} if loaded else {})


class _Fit:
    """MBAR on (steps, states, states) reduced energies: of each state's sample, in each state."""

    def __init__(self, pymbar: Any, reduced: Floats) -> None:
        steps, states = reduced.shape[:2]
        pairs = [_between(reduced, state) for state in range(states - 1)]
        by_sample, counts = reduced.T.reshape(states, -1), np.full(states, steps)
        # From Bennett's estimates, a few of Newton's steps do. pymbar's own tolerance is relative,
        # and can never be met by a state whose free energy is nearly the first's.
        newton = {"method": "adaptive", "tol": 1e-6, "options": {"min_sc_iter": 0, "maxiter": 20}}
        first = np.cumsum([0, *pairs])
        self.mbar = pymbar.MBAR(by_sample, counts, initial_f_k=first, solver_protocol=(newton,))
        self.free: Floats = self.mbar.f_k - self.mbar.f_k[0]
        each = self.shares(reduced).reshape(-1, states)
        hessian = np.diag(each.sum(axis=0)) - each.T @ each
        self._response = np.pad(np.linalg.inv(hessian[1:, 1:]), (1, 0))
        self.reduced, self.shifts = reduced, self.shifts_by(reduced)
        if not np.abs(self.shifts.sum(axis=0)).max() < 1e-4:
            raise NoOverlap("MBAR finds no solution for these samples: run longer, or more states")

    def shares(self, reduced: Floats) -> Floats:
        """The probability that a sample stems from each state."""
        return np.asarray(softmax(self.free - reduced, axis=-1))

    def shifts_by(self, reduced: Floats) -> Floats:
        """(steps, states) what each step's samples add to `free`, to first order."""
        return np.asarray((1 - self.shares(reduced).sum(axis=1)) @ self._response)


def _between(reduced: Floats, state: int) -> float:
    """Bennett's estimate from this state to the next, which must overlap."""
    works = reduced[:, state : state + 2, state + 1] - reduced[:, state : state + 2, state]
    # pymbar's solver for this has a relative tolerance, which an estimate near zero may never meet.
    ends = works.min() - 1, works.max() + 1
    found = scipy.optimize.bisect(
        lambda f: expit(works - f).mean() - 0.5, *ends, xtol=1e-4, maxiter=200
    )
    share = expit(works - found)
    overlap = 2 * (share * (1 - share)).mean()
    if not overlap >= LEAST_OVERLAP:
        raise NoOverlap(
            f"the states {state} and {state + 1} overlap by {overlap:.3f}, and a free energy "
            f"needs {LEAST_OVERLAP}: run longer, or again with more states between them"
        )
    return float(found)


def _equilibrated_from(pymbar: Any, reduced: Floats) -> int:
    """The start that leaves the most independent samples, in the first half: Chodera, J. Chem.
    Theory Comput. 12, 1799 (2016). All replicas begin alike, so at least a fiftieth goes."""
    count = len(reduced)
    later = reduced[count // 2 :]
    fit = _Fit(pymbar, later[:: max(len(later) // 500, 1)])
    starts = [math.ceil(count / 50)]
    for series in fit.shifts_by(reduced)[:, -1], np.trace(reduced, axis1=1, axis2=2):
        if np.ptp(series[count // 2 :]):
            step = max(count // 100, 1)
            tried = range(0, count // 2 + 1, step)
            starts.append(max(tried, key=lambda t: (count - t) / _inefficiency(pymbar, series[t:])))
    return max(starts)


def _inefficiency(pymbar: Any, series: Floats) -> float:
    """How many steps of the series are worth one independent sample."""
    if not np.ptp(series):
        return 1.0
    return float(pymbar.timeseries.statistical_inefficiency(series / np.ptp(series), fast=True))


def _difference(free: Floats, shifts: Floats, inefficiency: float, release: float) -> Difference:
    count, total = len(shifts), float(free[-1]) + release
    error = math.sqrt(count * inefficiency * shifts.var())
    lengths = np.ceil(count * np.arange(1, PARTS + 1) / PARTS).astype(int)
    forward, backward = (
        np.c_[
            total + np.cumsum(each)[lengths - 1] * count / lengths, error * (count / lengths) ** 0.5
        ]
        for each in (shifts, shifts[::-1])
    )
    return Difference(total, error, release, free, forward, backward)


def _binned(method: AlongCoordinate, x: Floats, bins: int) -> tuple[Floats, Any]:
    """The bins' centres, and each value's bin, which is `bins` for one outside."""
    low, high = method.span
    x = low + (x - low) % (2 * np.pi) if len(method.groups) == 4 else x
    places = np.floor((x - low) / (high - low) * bins).astype(int)
    centers = low + (np.arange(bins) + 0.5) * (high - low) / bins
    return centers, np.where((places < 0) | (places > bins), bins, places)


def _sums(places: Any, weights: Floats, bins: int) -> Floats:
    """(rows, bins) the weights in each bin, for each row of the two arrays."""
    keys = places + (bins + 1) * np.arange(len(places))[:, None]
    sums = np.bincount(keys.ravel(), weights.ravel(), len(places) * (bins + 1))
    return sums.reshape(-1, bins + 1)[:, :bins].astype(np.float64)


def _log_shares(sums: Floats) -> Floats:
    """Of each bin in its row's total. NaN for an empty one."""
    with np.errstate(all="ignore"):
        return np.asarray(np.log(np.where(sums > 0, sums, np.nan) / sums.sum(-1, keepdims=True)))


def _profile(
    method: AlongCoordinate, centers: Floats, places: Any, by_step: Floats, error: Floats, kt: float
) -> Profile:
    enough = np.bincount(places.ravel(), minlength=len(centers))[: len(centers)] >= LEAST_IN_A_BIN
    if not enough.any():
        raise ValueError("too few samples lie within the range of the profile; run longer")
    parts = by_step, *np.array_split(by_step, 2)
    free = np.where(enough, -kt * _log_shares(np.array([p.sum(axis=0) for p in parts])), np.nan)
    free -= np.nanmin(free[0])
    return Profile(method.coordinate, centers, free[0], np.where(enough, error, np.nan), free[1:])


def _of_windows(
    pymbar: Any, method: Umbrella, x: Floats, fit: _Fit, kt: float, bins: int
) -> Profile:
    centers, places = _binned(method, x, bins)
    logs = -logsumexp(fit.free - fit.reduced, axis=-1)
    weights, shares = np.exp(logs - logs[places < bins].max(initial=-700)), fit.shares(fit.reduced)
    by_step = _sums(places, weights, bins)
    # A bin's weight moves with each step's own samples, and with the windows' free energies.
    by_state = [
        _sums(places, weights * share, bins).sum(axis=0) for share in shares.transpose(2, 0, 1)
    ]
    changes, totals = by_step - fit.shifts @ np.array(by_state), np.maximum(by_step.sum(0), 1e-300)
    shifts = changes / totals - changes.sum(axis=1, keepdims=True) / totals.sum()
    variances = [len(each) * _inefficiency(pymbar, each) * each.var() for each in shifts.T]
    return _profile(method, centers, places, by_step, kt * np.sqrt(variances), kt)


def _of_hills(method: Metadynamics, samples: Samples, start: int, bins: int) -> Profile:
    """Reweights the samples from `start` on by the bias, averaged over that time and all replicas.

    The error is the jackknife's over the replicas, or with fewer than four, over four periods.
    """
    x, heights = samples.column(method.coordinate), samples.column("height_kj_mol")
    (count, replicas), kt = x.shape, thermal_energy(samples.temperature)
    grid, (centers, places) = method.grid, _binned(method, x[start:], bins)
    nodes = np.linspace(grid.low, grid.low + grid.spacing * (grid.nodes - 1), 4 * grid.nodes)

    def mean_bias(replica: int, first: int, end: int) -> Floats:
        """On the nodes, of which each hill is spread on the two beside it."""
        lasting = heights[:, replica] * np.clip((end - 1 - np.arange(count)) / (end - first), 0, 1)
        place = np.interp(x[:, replica], nodes, np.arange(len(nodes)))
        below = np.minimum(place.astype(int), len(nodes) - 2)
        spread = np.bincount(below, lasting * (below + 1 - place), len(nodes))
        spread += np.bincount(below + 1, lasting * (place - below), len(nodes))
        off = (nodes - nodes[0])[np.abs(np.arange(1 - len(nodes), len(nodes)))]
        off = np.minimum(off, grid.period - off) if grid.period else off
        return np.asarray(
            scipy.signal.fftconvolve(np.exp(-0.5 * (off / method.width) ** 2), spread, "valid")
        )

    edges = np.linspace(start, count, 2 if replicas >= 4 else 5).astype(int)
    units = [(r, first, end) for r in range(replicas) for first, end in pairwise(edges)]
    biases = np.array([mean_bias(*unit) for unit in units])

    def weights(kept: Any) -> Floats:
        logs = np.interp(x[start:], nodes, biases[kept].mean(axis=0)) / kt
        counted = np.zeros(logs.shape)
        for replica, first, end in np.array(units)[kept]:
            counted[first - start : end - start, replica] = 1
        return _sums(places, counted * np.exp(logs - logs.max()), bins)

    without = [_log_shares(weights(~own).sum(axis=0)) for own in np.eye(len(units), dtype=bool)]
    error = kt * np.sqrt((len(units) - 1) * np.var(without, axis=0))
    return _profile(method, centers, places, weights(slice(None)), error, kt)

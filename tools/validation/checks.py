"""Each quantity of the validation, and its criterion."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mlx_md.system import BOLTZMANN

from . import estimates
from .estimates import Estimate, TooFewSamples, mean
from .observables import LAGS
from .plan import ENGINES, HALVED_STEPS, OPEN_CASES, OPENMM, OURS, PROTOCOL_CASES, TEMPERATURE
from .results import Row, Runs, main_stage

THERMOSTATS = {"langevin": "Langevin", "rescale": "VelocityRescale", "berendsen": "Berendsen"}
DIFFUSIVE_LAG = 2  # samples, after which a molecule has left its cage


class Criterion(NamedTuple):
    text: str
    met: Callable[..., bool] | None  # of our estimate, and of OpenMM's if `compares`
    compares: bool = False


class Check(NamedTuple):
    quantity: str
    measure: Callable[[Runs, str], Estimate]  # of an engine
    criterion: Criterion
    with_openmm: bool = True


def evaluate(runs: Runs) -> list[Row]:
    return [_row(check, runs) for check in _checks()]


def _row(check: Check, runs: Runs) -> Row:
    criterion, found, missing = check.criterion, {}, ""
    judged_by: set[str] = set()
    for engine in ENGINES if check.with_openmm else [OURS]:
        needed = engine == OURS or criterion.compares
        runs.used.clear()
        try:
            found[engine] = check.measure(runs, engine)
        except TooFewSamples as error:
            missing = missing or needed * f"open: {error}"
        judged_by |= runs.used if needed else set()
    verdict = missing
    if criterion.met and not missing:
        arguments = found.values() if criterion.compares else [found[OURS]]
        verdict = "pass" if criterion.met(*arguments) else "FAIL"
        verdict += "" if all(map(runs.whole, judged_by)) else " (short run)"
    ours, theirs = (str(found.get(engine, "")) for engine in (OURS, OPENMM))
    return Row(check.quantity, ours, theirs, criterion.text, verdict)


def _near(exact: float, wanted: bool = True) -> Criterion:
    if wanted:
        return Criterion(f"within 3 SE of {exact:g}", lambda x: x.deviation(exact) <= 3)
    return Criterion(f"wrong: over 3 SE from {exact:g}", lambda x: x.deviation(exact) > 3)


def _checks() -> Iterator[Check]:
    small = Criterion("size at most 5", lambda x: abs(x.value) <= 5)
    unit = "0.001 kT/ns per degree of freedom"
    yield Check(f"DHFR, drift ({unit})", partial(_drift, "drift"), small)
    yield Check("The same, 1,000 boxes away", partial(_drift, "drift-far"), small, False)
    no_more = Criterion(
        "size at most OpenMM's, plus 3 combined SE",
        lambda a, b: abs(a.value) <= abs(b.value) + 3 * float(np.hypot(a.error, b.error)),
        True,
    )
    for case, where in zip(OPEN_CASES, ("a vacuum", "GBn2"), strict=True):
        yield Check(f"DHFR in {where}, drift ({unit})", partial(_drift, f"drift-{case}"), no_more)
    fourfold = Criterion("3 to 5", lambda x: 3 <= x.value <= 5)
    for step in HALVED_STEPS[:-1]:
        name = f"Energy fluctuation, {1000 * step:g} fs over {500 * step:g} fs"
        yield Check(name, partial(_fluctuation_ratio, step), fourfold)

    for key, name in THERMOSTATS.items():
        right = key != "berendsen"
        for index, moment in enumerate(["mean", "width"]):
            # A wrong thermostat may well have the right mean.
            criterion = _near(TEMPERATURE, right) if right or index else Criterion("", None)
            quantity = f"{name}, temperature from the {moment} of the kinetic energy (K)"
            yield Check(
                quantity, partial(_kinetic, f"kinetic-{key}", index), criterion, key == "langevin"
            )
        slope = f"{name}, ensemble slope at constant"
        yield Check(f"{slope} volume", partial(_energy_slope, key), _near(1, right), False)
        if right:
            yield Check(f"{slope} pressure", partial(_volume_slope, key), _near(1), False)

    yield from _checks_of_examples(small, unit)

    agree = Criterion("within 3 combined SE", lambda a, b: a.deviation(b) <= 3, True)
    precisely = Criterion(
        "within 3 combined SE; each SE under 0.1%",
        lambda a, b: a.deviation(b) <= 3 and _precise(0.001, a, b),
        True,
    )
    yield Check("TIP3P, density (g/ml)", partial(_mean, "ambient-langevin", "density"), precisely)
    yield Check("TIP3P, potential energy (kJ/mol a molecule)", _molecular_energy, agree)
    yield Check("TIP3P, kinetic temperature at 4 fs (K)", _temperature, agree)
    yield Check("TIP3P, first peak of the oxygens' g(r)", _first_peak, agree)
    close = Criterion("under 2", lambda x: x.value < 2)
    yield Check("TIP3P, RMS difference from OpenMM's g(r) (combined SE)", _misfit, close, False)
    tenth = Criterion("within 10%", lambda a, b: abs(a.value / b.value - 1) <= 0.1, True)
    yield Check("TIP3P, diffusion constant (1e-9 m²/s)", _diffusion, tenth)

    folded = Criterion("under 0.2", lambda x: x.value < 0.2)
    yield Check("DHFR, mean backbone RMSD (nm)", partial(_mean, "folded", "rmsd"), folded, False)
    solvent = partial(_mean, "folded", "solvent_temperature")
    yield Check("DHFR, temperature of the solvent (K)", solvent, Criterion("", None))
    gap = "DHFR, the solute's less the solvent's (K)"
    yield Check(gap, partial(_temperature_gap, "folded"), _near(0))
    halved = partial(_temperature_gap, "folded-2fs")
    yield Check("The same with steps of 2 fs in place of 4", halved, _near(0), False)

    hundredth = Criterion(
        "within 1%; each SE under 0.3%",
        lambda a, b: abs(a.value / b.value - 1) <= 0.01 and _precise(0.003, a, b),
        True,
    )
    for case in PROTOCOL_CASES:
        yield Check(f"`{case}`, density (g/ml)", partial(_mean, case, "density"), hundredth)


def _checks_of_examples(small: Criterion, unit: str) -> Iterator[Check]:
    def check(quantity: str, criterion: Criterion, *measure: Any) -> Check:
        return Check(quantity, partial(*measure), criterion, with_openmm=False)

    chain, hybrid, cell = "Nosé-Hoover chain", "Hybrid Monte Carlo", "Cell rescaling"
    yield check(f"{chain}, drift of the conserved energy ({unit})", small, _drift, "kinetic-chain")
    for name, label in (chain, "kinetic-chain"), (hybrid, "cold-hybrid"):
        for index, moment in enumerate(["mean", "width"]):
            quantity = f"{name}, temperature from the {moment} of the kinetic energy (K)"
            yield check(quantity, _near(TEMPERATURE), _kinetic, label, index)
    yield check(f"{hybrid}, ensemble slope at constant volume", _near(1), _energy_slope, "hybrid")
    yield check(f"{cell}, ensemble slope at constant pressure", _near(1), _volume_slope, "cell")
    yield check(f"{cell}, mean pressure (bar)", _near(1), _mean, "ambient-cell", "pressure_read")
    yield check(f"{cell}, density less the barostat's (g/ml)", _near(0), _density_gap)


def _density_gap(runs: Runs, engine: str) -> Estimate:
    a, b = (_mean(f"ambient-{key}", "density", runs, engine) for key in ("cell", "langevin"))
    return Estimate(a.value - b.value, float(np.hypot(a.error, b.error)))


def _precise(limit: float, *values: Estimate) -> bool:
    return all(x.error < limit * abs(x.value) for x in values)


def _mean(label: str, name: str, runs: Runs, engine: str) -> Estimate:
    return mean(runs.series(label, engine, name))


def _drift(label: str, runs: Runs, engine: str) -> Estimate:
    nanoseconds = runs.series(label, engine, "time") / 1000
    scale = BOLTZMANN * TEMPERATURE * runs.fact(label, engine, "degrees_of_freedom")
    has_bath = "conserved" in main_stage(label).record
    energy = (
        runs.series(label, engine, "conserved") if has_bath else runs.total_energy(label, engine)
    )
    return estimates.slope(nanoseconds, energy).times(1000 / scale)


def _fluctuation_ratio(timestep: float, runs: Runs, engine: str) -> Estimate:
    long, short = (
        estimates.fluctuation(runs.total_energy("halving", engine, f"{1000 * step:g}fs"))
        for step in (timestep, timestep / 2)
    )
    return long.over(short)


def _kinetic(label: str, moment: int, runs: Runs, engine: str) -> Estimate:
    freedom = int(runs.fact(label, engine, "degrees_of_freedom"))
    kinetic = runs.series(label, engine, "kinetic")
    return estimates.kinetic_temperatures(kinetic, freedom, TEMPERATURE)[moment]


def _energy_slope(thermostat: str, runs: Runs, engine: str) -> Estimate:
    labels = f"cold-{thermostat}", f"warm-{thermostat}"
    energies = [runs.series(label, engine, "potential") for label in labels]
    return estimates.energy_slope(energies, [main_stage(label).temperature for label in labels])


def _volume_slope(thermostat: str, runs: Runs, engine: str) -> Estimate:
    labels = f"ambient-{thermostat}", f"pressed-{thermostat}"
    volumes = [runs.series(label, engine, "volume") for label in labels]
    return estimates.volume_slope(volumes, [main_stage(x).pressure for x in labels], TEMPERATURE)


def _molecular_energy(runs: Runs, engine: str) -> Estimate:
    molecules = runs.fact("ambient-langevin", engine, "molecules")
    return _mean("ambient-langevin", "potential", runs, engine).times(1 / molecules)


def _temperature(runs: Runs, engine: str) -> Estimate:
    freedom = runs.fact("ambient-langevin", engine, "degrees_of_freedom")
    return _mean("ambient-langevin", "kinetic", runs, engine).times(2 / (BOLTZMANN * freedom))


def _first_peak(runs: Runs, engine: str) -> Estimate:
    shells = runs.series("liquid", engine, "radial_distribution")
    return mean(shells[:, shells.mean(axis=0).argmax()])


def _misfit(runs: Runs, engine: str) -> Estimate:
    """About 1 for two runs of the same liquid. Shells that are all but empty do not count."""
    ours, theirs = (runs.series("liquid", e, "radial_distribution") for e in (engine, OPENMM))
    filled = np.flatnonzero(theirs.mean(axis=0) > 0.1)
    squares = [mean(ours[:, k]).deviation(mean(theirs[:, k])) ** 2 for k in filled]
    square, error = estimates.independent_mean(squares)
    return Estimate(np.sqrt(square), error / (2 * np.sqrt(square)))


def _diffusion(runs: Runs, engine: str) -> Estimate:
    squares = runs.series("liquid", engine, "squared_displacements")[LAGS:]
    span = (LAGS - DIFFUSIVE_LAG) * runs.series("liquid", engine, "time")[0]
    return mean(squares[:, -1] - squares[:, DIFFUSIVE_LAG - 1]).times(1000 / (6 * span))


def _temperature_gap(label: str, runs: Runs, engine: str) -> Estimate:
    solute = runs.series(label, engine, "solute_temperature")
    return mean(solute - runs.series(label, engine, "solvent_temperature"))

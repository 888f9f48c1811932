"""Three figures. A curve whose job left no data is left out."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from mlx_md.model.units import BAR
from mlx_md.system import BOLTZMANN

from .checks import THERMOSTATS
from .estimates import TooFewSamples
from .observables import SHELLS
from .plan import ENGINES, JOBS, OPENMM, OURS, PROTOCOL_CASES, TEMPERATURE, Stage
from .results import Runs, main_stage

NAMES = {OURS: "mlx-md", OPENMM: "OpenMM"}
EXACT = {"color": "black", "linestyle": "--", "label": "exact"}


def draw(runs: Runs, out: Path) -> None:
    figures: dict[str, list[Callable[[Axes, Runs], None]]] = {
        "dynamics": [_drift, _rmsd, _radial_distribution],
        "ensembles": [_kinetic, _energy_ratio, _volume_ratio],
        "protocol": [partial(_density, case) for case in PROTOCOL_CASES],
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, panels in figures.items():
        figure = Figure(figsize=(11, 3.1), layout="constrained")
        for axes, panel in zip(figure.subplots(1, len(panels)), panels, strict=True):
            axes.spines[["top", "right"]].set_visible(False)
            panel(axes, runs)
            if axes.get_legend_handles_labels()[0]:
                axes.legend(frameon=False, fontsize="small")
        figure.savefig(out / f"{name}.png", dpi=100)


def _drift(axes: Axes, runs: Runs) -> None:
    axes.set(title="DHFR at constant energy", xlabel="ps", ylabel="0.001 kT per degree of freedom")
    for label, engine, name in [
        ("drift", OURS, "mlx-md"),
        ("drift", OPENMM, "OpenMM"),
        ("drift-far", OURS, "mlx-md, 1,000 boxes away"),
    ]:
        with suppress(TooFewSamples):
            energy = runs.total_energy(label, engine)
            unit = BOLTZMANN * TEMPERATURE * runs.fact(label, engine, "degrees_of_freedom") / 1000
            change = (energy - energy[:10].mean()) / unit
            axes.plot(runs.series(label, engine, "time"), change, linewidth=0.6, label=name)


def _rmsd(axes: Axes, runs: Runs) -> None:
    axes.set(title="DHFR at 4 fs", xlabel="ps", ylabel="backbone RMSD (nm)")
    for engine in ENGINES:
        with suppress(TooFewSamples):
            curve = (runs.series("folded", engine, name) for name in ("time", "rmsd"))
            axes.plot(*curve, linewidth=0.6, label=NAMES[engine])
    axes.set_ylim(bottom=0)


def _radial_distribution(axes: Axes, runs: Runs) -> None:
    axes.set(title="TIP3P oxygens", xlabel="nm", ylabel="g(r)")
    for engine, style in zip(ENGINES, "-.", strict=True):
        with suppress(TooFewSamples):
            values = runs.series("liquid", engine, "radial_distribution").mean(axis=0)
            axes.plot((SHELLS[1:] + SHELLS[:-1]) / 2, values, style, label=NAMES[engine])


def _kinetic(axes: Axes, runs: Runs) -> None:
    axes.set(title="Kinetic energy", xlabel="instantaneous temperature (K)", ylabel="density (1/K)")
    freedom = 0
    for key, name in THERMOSTATS.items():
        with suppress(TooFewSamples):
            kinetic = runs.series(f"kinetic-{key}", OURS, "kinetic")
            freedom = int(runs.fact(f"kinetic-{key}", OURS, "degrees_of_freedom"))
            temperatures = 2 * kinetic / (BOLTZMANN * freedom)
            axes.hist(temperatures, 20, density=True, histtype="step", label=name)
    if freedom:
        exact = stats.gamma(freedom / 2, scale=2 * TEMPERATURE / freedom)
        grid = np.linspace(*exact.interval(0.9999), 200)
        axes.plot(grid, exact.pdf(grid), **EXACT)


def _energy_ratio(axes: Axes, runs: Runs) -> None:
    axes.set_title("Potential energy at two temperatures")
    _log_ratios(axes, runs, ("cold", "warm"), "potential", lambda s: -1 / s.temperature)


def _volume_ratio(axes: Axes, runs: Runs) -> None:
    axes.set_title("Volume at two pressures")
    sides = "ambient", "pressed"
    _log_ratios(axes, runs, sides, "volume", lambda s: -BAR * s.pressure / s.temperature)


def _log_ratios(
    axes: Axes, runs: Runs, sides: tuple[str, str], name: str, weight: Callable[[Stage], float]
) -> None:
    """A state's probability has the factor exp(weight x / k).

    The expected ratio is counted from halfway between the means, where the distributions cross.
    """
    axes.set(xlabel="expected ln of the ratio", ylabel="ln of the ratio of probabilities")
    edges = np.linspace(-3.5, 3.5, 15)
    centers = (edges[1:] + edges[:-1]) / 2
    for key, label in THERMOSTATS.items():
        with suppress(TooFewSamples):
            pair = [runs.series(f"{side}-{key}", OURS, name) for side in sides]
            low, high = (weight(main_stage(f"{side}-{key}")) / BOLTZMANN for side in sides)
            middle = (pair[0].mean() + pair[1].mean()) / 2
            first, second = (
                np.histogram((high - low) * (x - middle), edges)[0] / len(x) for x in pair
            )
            seen = first * second > 0
            axes.plot(centers[seen], np.log(second[seen] / first[seen]), "o", ms=4, label=label)
    axes.plot(edges, edges, **EXACT)


def _density(case: str, axes: Axes, runs: Runs) -> None:
    axes.set(title=case, xlabel="ps", ylabel="density (g/ml)")
    for engine in ENGINES:
        times, densities = [0.0], [np.nan]
        with suppress(TooFewSamples):
            for stage in JOBS[f"{case}.{engine}"].stages:
                times.extend(times[-1] + runs.series(case, engine, "time", stage.name))
                densities.extend(runs.series(case, engine, "density", stage.name))
        axes.plot(times, densities, linewidth=0.6, label=NAMES[engine])

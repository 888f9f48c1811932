"""The command that gives the result of a free-energy run."""

import json
import math
import warnings
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from ..files.writing import whole_file
from ..free_energy import Estimate, Profile, estimate, read_samples
from ..model.arrays import Floats
from ..model.text import printable
from ..sampling.estimators import BINS
from .console import answer

KJ_PER_KCAL = 4.184
FEW_INDEPENDENT = 50
PICTURE = "free-energy.png"


def free_energy(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    bins: Annotated[
        int | None, typer.Option(metavar="N", help=f"Of a profile. Default: {BINS}.")
    ] = None,
) -> None:
    """Give the free energy of a decoupling, or a profile, with its error."""
    samples = read_samples(folder)
    result = estimate(samples, BINS if bins is None else bins)
    if bins is not None and result.profile is None:
        raise ValueError("--bins is for a profile, and this run is a decoupling")
    if result.independent and result.independent < FEW_INDEPENDENT:
        cause = f"only {result.independent:.0f} samples of each state are independent"
        warnings.warn(f"{cause}, so the error is itself uncertain; run longer", stacklevel=1)
    picture: Path | None = folder / PICTURE
    try:
        with whole_file(folder / PICTURE, replace=True) as stream:
            _figure(result).savefig(stream, format="png", dpi=120)
    except (OSError, ValueError) as error:  # as in another's folder, which is no reason to withhold
        picture = None
        warnings.warn(f"there is no picture: {error}", stacklevel=1)
    if as_json:
        answer(json.dumps(_as_json(result, samples.temperature), indent=1, allow_nan=False))
    else:
        lines = [*samples.method.describe(), *_as_lines(result)]
        answer("\n".join(lines + [f"Drawn in {printable(str(picture))}"] * bool(picture)))


def _along(profile: Profile) -> tuple[str, Floats]:
    """The command gives angles in degrees."""
    name, unit = profile.coordinate.split("_")
    if unit == "nm":
        return profile.coordinate, profile.centers
    return f"{name}_degrees", np.degrees(profile.centers)


def _as_json(result: Estimate, temperature: float) -> dict[str, Any]:
    def listed(values: Floats) -> list[float | None]:
        return [None if math.isnan(value) else value for value in values.tolist()]

    found: dict[str, Any] = {}
    if difference := result.difference:
        found = {
            "delta_g_kj_mol": difference.delta_g,
            "error_kj_mol": difference.error,
            "standard_state_kj_mol": difference.release,
            "states_kj_mol": difference.of_states.tolist(),
        }
    if profile := result.profile:
        name, centers = _along(profile)
        found["profile"] = {
            name: centers.tolist(),
            "free_energy_kj_mol": listed(profile.free_energy),
            "error_kj_mol": listed(profile.error),
        }
    found |= {"temperature_k": temperature, "dropped_ps": result.dropped, "used_ps": result.used}
    if result.overlap is not None:
        found |= {"independent_samples": result.independent, "overlap": result.overlap.tolist()}
    return found


def _as_lines(result: Estimate) -> list[str]:
    used = f"Dropped the first {result.dropped:.5g} ps of each replica, and used {result.used:.5g}"
    lines = [
        "",
        used + (f": {result.independent:,.0f} independent samples" if result.independent else ""),
    ]
    if difference := result.difference:
        value, error, release = difference.delta_g, difference.error, difference.release
        if release:
            lines.append(f"Ladder {value - release:.2f} kJ/mol, release to 1 mol/L {release:.2f}")
        lines.append(
            f"From coupled to decoupled: {value:.2f} +- {error:.2f} kJ/mol "
            f"({value / KJ_PER_KCAL:.3f} +- {error / KJ_PER_KCAL:.3f} kcal/mol)"
        )
        if not release:
            lines.append("The free energy of solvation is the negative of that.")
    if profile := result.profile:
        name, centers = _along(profile)
        lines.append(f"{name:>18}{'free_energy_kj_mol':>20}{'error_kj_mol':>14}")
        rows = zip(centers, profile.free_energy, profile.error, strict=True)
        lines += [f"{x:18.4f}{value:20.2f}{error:14.2f}" for x, value, error in rows]
    return lines


def _figure(result: Estimate) -> Any:
    from matplotlib.figure import Figure

    panels = 1 if result.overlap is None else 2
    figure = Figure(figsize=(6 * panels, 4.8), layout="constrained")
    axes, *others = figure.subplots(1, panels, squeeze=False)[0]
    if difference := result.difference:
        times = result.used * np.arange(1, len(difference.forward) + 1) / len(difference.forward)
        for name, rows in (
            ("from the start", difference.forward),
            ("from the end", difference.backward),
        ):
            axes.errorbar(times, *rows.T, marker="o", capsize=3, label=name)
        axes.set(xlabel="Time used (ps)", ylabel="Free energy of decoupling (kJ/mol)")
    if profile := result.profile:
        name, x = _along(profile)
        y, error = profile.free_energy, profile.error
        axes.fill_between(x, y - error, y + error, alpha=0.3)
        axes.plot(x, y, label="all")
        for label, half in zip(("earlier half", "later half"), profile.halves, strict=True):
            axes.plot(x, half, linestyle="--", linewidth=0.8, label=label)
        axes.set(
            xlabel="{} ({})".format(*name.capitalize().split("_")), ylabel="Free energy (kJ/mol)"
        )
    axes.grid(alpha=0.3)
    axes.legend()
    for axes in others:
        figure.colorbar(axes.imshow(result.overlap, cmap="Blues", vmin=0), label="Overlap")
        axes.set(xlabel="State", ylabel="State")
        axes.locator_params(integer=True)
    return figure

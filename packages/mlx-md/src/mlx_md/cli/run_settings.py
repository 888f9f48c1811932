"""The settings of a run: its options, or else its mdp file's or the last stage's, or defaults."""

import math
import secrets
import warnings
from dataclasses import fields, replace
from typing import Any

from ..files.mdp import Mdp
from ..jobs import RunSettings
from ..jobs.mdp_settings import stated_settings
from ..jobs.settings import BAROSTAT_MODES, MOST_ITERATIONS, OF_A_BAROSTAT
from ..jobs.stages import KEPT
from .run_options import MODE_OPTIONS, OF_FRAMES, Length, RunOptions

_EXCHANGE_EVERY = 500


def make_settings(
    options: RunOptions,
    length: Length,
    last: RunSettings | None = None,
    hydrogen_mass: float | None = None,
    mdp: Mdp | None = None,
) -> RunSettings:
    """`options` have been checked. `last` is the stage that this one follows."""
    given = _given(options)
    if hydrogen_mass is not None:
        given["hydrogen_mass"] = hydrogen_mass
    stated = {}
    if mdp:
        replaced: dict[str, Any] = {"steps": None} if length.given else {}
        replaced |= {"pressure": None} if options.constant_volume else {}
        stated = stated_settings(mdp, given | replaced)
    # What an mdp file of dynamics leaves out has GROMACS's default.
    keepable = ["hydrogen_mass"] if mdp and "minimize" not in stated else list(KEPT)
    if mdp and mdp.has("mass-repartition-factor"):
        keepable.remove("hydrogen_mass")
    kept = {name: getattr(last, name) for name in keepable if last and name not in given}
    first: dict[str, Any] = {"seed": secrets.randbits(31), "steps": 0, "log_box": True}
    settings = RunSettings(**first | kept | stated | given)
    # Constant energy means constant volume.
    if settings.pressure is None or options.constant_volume or not settings.has_thermostat:
        settings = replace(settings, **{name: getattr(RunSettings, name) for name in OF_A_BAROSTAT})
    if settings.integrator != "rescale" or settings.log_conserved:
        settings = replace(settings, thermostat_every=1)
    _check(options, settings, last, mdp)

    steps = length.in_steps(settings.timestep)
    steps = settings.steps if steps is None else steps
    if mdp and not steps and (settings.replicas or settings.heat_from is not None):
        mdp.refuse("nsteps", "replicas and --heat-from need a length; give --steps or --time-ns")
    if mdp and steps and not settings.frame_every:
        cause = f"has no effect, as {mdp.path} writes no trajectory; give --frame-every"
        options.refuse(OF_FRAMES, cause)
    if schedule := settings.make_schedule():  # the next stage keeps the last temperature
        end = settings.time_at(settings.first_step + steps)
        settings = replace(settings, temperature=schedule.temperature_at(end, settings.timestep))
        if (
            options.temperature_schedule
            and (point := schedule.points[-1][0]) > end + settings.timestep
        ):
            cause = f"the run ends at {end:g} ps, before the temperature schedule's {point:g} ps"
            warnings.warn(cause, stacklevel=2)
    intervals: dict[str, Any] = {
        "report_every": round_interval(steps, 20, RunSettings.report_every),
        "frame_every": round_interval(steps, 10, RunSettings.frame_every),
        "exchange_every": round_interval(steps, 20, _EXCHANGE_EVERY)
        if settings.temperatures
        else 0,
    }
    return replace(
        settings,
        **{name: interval for name, interval in intervals.items() if name not in stated | given},
        steps=steps,
        heat_steps=0 if settings.heat_from is None else steps,
        stage=last.stage + 1 if last else 1,
        kept=[name for name in kept if _is_used(name, settings)],
    )


def as_minimization(mdp: Mdp, length: Length, options: RunOptions) -> tuple[Length, RunOptions]:
    """Checked, for an mdp file that minimizes. There --steps counts iterations, as nsteps does."""
    options = replace(options, minimize=True)
    options.check(Length())
    if length.time_ns is not None:
        mdp.refuse("integrator", "a minimization takes --steps, not --time-ns")
    if (steps := length.in_steps(timestep=0)) is not None:
        options.refuse(("minimize_iterations",), f"and --steps both replace nsteps of {mdp.path}")
        options = replace(options, minimize_iterations=min(steps, MOST_ITERATIONS))
    return Length(), options


def check_velocities(options: RunOptions, settings: RunSettings, drawn: bool) -> None:
    """Once it is known whether the run draws velocities, or has those of its input."""
    if not drawn and not (settings.has_thermostat and settings.friction):
        options.refuse(
            ("temperature",),
            "has no effect, as the input has velocities and no thermostat acts on them; add "
            "--new-velocities, or an --integrator with a thermostat and a --friction above 0",
        )


def _given(options: RunOptions) -> dict[str, Any]:
    """By the names of RunSettings, and in its units."""
    names = {field.name for field in fields(RunSettings)} & {
        field.name for field in fields(options)
    }
    given = {name: getattr(options, name) for name in names if options.given(name)}
    if options.integrator is not None:
        given["integrator"] = options.integrator_name()
    if options.timestep_fs is not None:
        given["timestep"] = options.timestep_fs / 1000
    if options.surface_tension is not None:
        given["semi_isotropic"] = True
    if options.isotropic or given.keys() & BAROSTAT_MODES:
        # A mode replaces the last stage's, and only the semi-isotropic one has a surface tension.
        given = dict.fromkeys(BAROSTAT_MODES, False) | {"fixed_axes": ""} | given
        if not given["semi_isotropic"]:
            given["surface_tension"] = 0.0
    if options.minimize_tolerance is not None:
        given["minimize_each_atom"] = False
    if options.save_velocities or options.save_forces:
        given["trajectory_format"] = "trr"
    if schedule := options.schedule():
        times, temperatures = map(list, zip(*schedule.points, strict=True))
        given |= {"annealing_times": times, "annealing_temperatures": temperatures}
        given["temperature"] = temperatures[0]  # which replaces an mdp file's, and its annealing
    if ladder := options.ladder():
        given |= {"temperatures": ladder, "replicas": len(ladder)}
    return given


def _check(
    options: RunOptions, settings: RunSettings, last: RunSettings | None, mdp: Mdp | None
) -> None:
    def origin(name: str) -> str:
        if mdp and not options.given(name):
            return f"; {mdp.path} gives the {name} {getattr(settings, name)}"
        if options.given(name) or not last:
            return ""
        return f"; this stage keeps the {name} {getattr(last, name)} of the last one"

    if not settings.has_thermostat:
        options.refuse(
            ("friction", "heat_from", "pressure", "temperatures", "temperature_schedule"),
            f"needs an --integrator with a thermostat{origin('integrator')}",
        )
    elif settings.friction == 0:
        cause = f"needs a --friction above 0{origin('friction')}"
        options.refuse(("temperatures", "heat_from", "temperature_schedule"), cause)
        if settings.integrator == "rescale":
            raise ValueError(f"--integrator rescale {cause}")
    if settings.pressure is None:
        options.refuse((*MODE_OPTIONS, "surface_tension", "barostat_every"), "needs --pressure")
    if settings.has_thermostat and settings.integrator != "rescale":
        cause = "needs an --integrator with a conserved energy, such as verlet or rescale"
        options.refuse(("log_conserved",), f"{cause}{origin('integrator')}")
    if settings.pressure is not None:
        cause = "needs a constant volume, as Monte Carlo volume moves conserve no energy"
        options.refuse(("log_conserved",), f"{cause}{origin('pressure')}")
    if settings.temperatures:
        cause = "cannot go with --temperatures, as each exchange changes a replica's energy"
        options.refuse(("log_conserved",), cause)
    if (
        not mdp
        and last
        and last.temperatures
        and not any(map(options.given, ("temperature", "temperatures", "temperature_schedule")))
    ):
        raise ValueError(
            "the replica's checkpoint is gone, which had its last temperature; give --temperature"
        )


def _is_used(name: str, settings: RunSettings) -> bool:
    if name in ("anisotropic", "flexible_cell", "surface_tension", "fixed_axes"):
        return bool(getattr(settings, name))
    if name in OF_A_BAROSTAT:
        return settings.pressure is not None
    if name == "thermostat_every":
        return settings.thermostat_every > 1
    if name == "temperature":
        return not settings.temperatures
    if name == "friction":
        return settings.has_thermostat
    return getattr(settings, name) is not None


def round_interval(steps: int, records: int, longest: int) -> int:
    """The longest of 1, 2, 5, 10, 20 ... `longest` steps that gives a run so many records."""
    most = min(max(steps // records, 1), longest) if steps else longest
    unit: int = 10 ** int(math.log10(most))
    return max(n * unit for n in (1, 2, 5) if n * unit <= most)

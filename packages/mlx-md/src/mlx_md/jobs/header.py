"""The settings that decide a run's results, in words."""

from importlib import metadata

import numpy as np

from ..model.box import lengths_and_angles
from ..model.text import printable
from ..selection import select
from ..simulation import Simulation
from .settings import RunSettings

Lines = dict[str, str]

_INTEGRATORS = {
    "langevin": "Langevin (middle scheme)",
    "verlet": "velocity Verlet",
    "rescale": "leapfrog with stochastic velocity rescaling",
}


def version() -> str:
    return next((d.version for d in metadata.distributions(name="mlx-md")), "(not installed)")


def as_text(lines: Lines) -> str:
    return "\n".join(f"{name:17}{printable(text)}" for name, text in lines.items())


def describe_forces(simulation: Simulation) -> Lines:
    system, pme = simulation.system, simulation.long_range
    nonbonded = system.nonbonded
    lengths, angles = lengths_and_angles(simulation.box)
    box = " x ".join(f"{length:.4f}" for length in lengths) + " nm"
    if not np.allclose(angles, 90):
        box += ", angles " + ", ".join(f"{angle:.2f}" for angle in angles)
    chosen = "as given" if nonbonded.alpha else f"for a tolerance of {nonbonded.ewald_tolerance:g}"
    plain = "plain MLX, which is much slower; 'mlx-md check' says why"
    return {
        "device": simulation.device,
        "route": "kernels" if simulation.route == "kernels" else plain,
        "system": f"{system.atoms:,} atoms, {len(system.constraint_pairs):,} constraints",
        "box": box,
        "cutoff": f"{nonbonded.cutoff:g} nm, no shift",
        "switch": "none" if nonbonded.switch is None else f"from {nonbonded.switch:g} nm",
        "PME": f"alpha {pme.alpha:.5f}/nm, grid {' x '.join(map(str, pme.grid))}, {chosen}",
        "tail correction": "on" if nonbonded.dispersion else "off",
    }


def describe_run(simulation: Simulation, settings: RunSettings, new_velocities: bool) -> Lines:
    topology = simulation.system.topology

    def atoms(selection: str) -> str:
        return f"{len(select(topology, selection)):,} atoms ({selection})"

    restraints = frames = "none"
    if settings.restrain:
        restraints = f"{atoms(settings.restrain)}, k = {settings.restraint_k:g} kJ/mol/nm^2"
    if settings.frame_every:
        frames = f"{atoms(settings.save or 'all')} every {settings.frame_every:,} steps"
    name = _INTEGRATORS.get(settings.integrator, f"splitting {settings.integrator}")
    lines = {"mlx-md": version(), **describe_forces(simulation), "restraints": restraints}
    if settings.minimize:
        lines["minimization"] = (
            f"to an RMS force of {settings.minimize_tolerance:g} kJ/mol/nm, in at most "
            f"{settings.minimize_iterations:,} iterations"
        )
    if not settings.steps:
        return lines | _describe_kept(settings)
    if settings.replicas:
        lines["replica"] = f"{settings.replica}, of 0 to {settings.replicas - 1}"
    velocities = "from the input"
    if new_velocities:
        velocities = f"drawn at {settings.start_temperature:g} K"
    seed, stage = settings.seed, settings.stage
    length = settings.steps * settings.timestep
    return lines | {
        "integrator": f"{name}, {1000 * settings.timestep:g} fs",
        "thermostat": _describe_thermostat(settings),
        "barostat": _describe_barostat(settings),
        **_describe_kept(settings),
        "velocities": velocities,
        "seed": f"{seed}, stage {stage}" if stage > 1 else f"{seed}",
        "steps": f"{simulation.step:,} to {settings.last_step:,}, of {length:g} ps in all",
        "log": f"every {settings.report_every:,} steps",
        "trajectory": frames,
    }


def _describe_thermostat(settings: RunSettings) -> str:
    if not settings.has_thermostat:
        return "none"
    target = f"{settings.temperature:g} K"
    if settings.temperatures:
        ladder = ", ".join(f"{temperature:g}" for temperature in settings.temperatures)
        target = f"{ladder} K, exchanged every {settings.exchange_every:,} steps"
    elif settings.heat_steps:
        ramp = f"a ramp from {settings.start_temperature:g} K"
        target += f" after {settings.heat_steps:,} steps of {ramp}"
    return f"{target}, friction {settings.friction:g}/ps"


def _describe_barostat(settings: RunSettings) -> str:
    if settings.pressure is None:
        return "none"
    target = f"{settings.pressure:g} bar"
    if settings.surface_tension:
        target += f", {_tension(settings)}"
    return f"Monte Carlo, {_scaling(settings)}, {target}, every {settings.barostat_every:,} steps"


def _scaling(settings: RunSettings) -> str:
    if settings.flexible_cell:
        return "flexible cell"
    if settings.anisotropic:
        return "anisotropic"
    return "semi-isotropic" if settings.semi_isotropic else "isotropic"


def _tension(settings: RunSettings) -> str:
    return f"surface tension {settings.surface_tension:g} bar nm"


def _describe_kept(settings: RunSettings) -> Lines:
    words = {
        "temperature": f"temperature {settings.temperature:g} K",
        "pressure": f"pressure {settings.pressure or 0:g} bar",
        "semi_isotropic": _scaling(settings),  # the modes are kept together
        "surface_tension": _tension(settings),
        "barostat_every": f"volume moves every {settings.barostat_every:,} steps",
        "timestep": f"time step {1000 * settings.timestep:g} fs",
        "integrator": f"integrator {settings.integrator}",
        "friction": f"friction {settings.friction:g}/ps",
        "hydrogen_mass": f"hydrogen mass {settings.hydrogen_mass or 0:g} amu",
    }
    kept = ", ".join(text for name, text in words.items() if name in settings.kept)
    return {"kept": f"from the last stage: {kept}"} if kept else {}

"""The settings that decide a run's results, in words."""

from importlib import metadata

import numpy as np

from ..files.text import printable
from ..model.box import lengths_and_angles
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
    s, topology = settings, simulation.system.topology

    def atoms(selection: str) -> str:
        return f"{len(select(topology, selection)):,} atoms ({selection})"

    thermostat = barostat = restraints = frames = "none"
    if s.has_thermostat:
        ramp = f" after {s.heat_steps:,} steps of a ramp from {s.start_temperature:g} K"
        thermostat = f"{s.temperature:g} K{ramp * bool(s.heat_steps)}, friction {s.friction:g}/ps"
    if s.temperatures:
        ladder = ", ".join(f"{temperature:g}" for temperature in s.temperatures)
        exchanges = f"exchanged every {s.exchange_every:,} steps"
        thermostat = f"{ladder} K, {exchanges}, friction {s.friction:g}/ps"
    if s.pressure is not None:
        barostat = (
            f"Monte Carlo, {_scaling(s)}, {s.pressure:g} bar, every {s.barostat_every:,} steps"
        )
    if s.restrain:
        restraints = f"{atoms(s.restrain)}, k = {s.restraint_k:g} kJ/mol/nm^2"
    if s.frame_every:
        frames = f"{atoms(s.save or 'all')} every {s.frame_every:,} steps"
    name = _INTEGRATORS.get(s.integrator, f"splitting {s.integrator}")
    lines = {"mlx-md": version(), **describe_forces(simulation), "restraints": restraints}
    if s.minimize:
        lines["minimization"] = (
            f"to an RMS force of {s.minimize_tolerance:g} kJ/mol/nm, in at most "
            f"{s.minimize_iterations:,} iterations"
        )
    if not s.steps:
        return lines | _describe_kept(s)
    if s.replicas:
        lines["replica"] = f"{s.replica}, of 0 to {s.replicas - 1}"
    return lines | {
        "integrator": f"{name}, {1000 * s.timestep:g} fs",
        "thermostat": thermostat,
        "barostat": barostat,
        **_describe_kept(s),
        "velocities": f"drawn at {s.start_temperature:g} K" if new_velocities else "from the input",
        "seed": f"{s.seed}" + f", stage {s.stage}" * (s.stage > 1),
        "steps": f"{simulation.step:,} to {s.last_step:,}, of {s.steps * s.timestep:g} ps in all",
        "log": f"every {s.report_every:,} steps",
        "trajectory": frames,
    }


def _scaling(settings: RunSettings) -> str:
    return "semi-isotropic" if settings.semi_isotropic else "isotropic"


def _describe_kept(s: RunSettings) -> Lines:
    words = {
        "temperature": f"temperature {s.temperature:g} K",
        "pressure": f"pressure {s.pressure or 0:g} bar",
        "semi_isotropic": _scaling(s),
        "barostat_every": f"volume moves every {s.barostat_every:,} steps",
        "timestep": f"time step {1000 * s.timestep:g} fs",
        "integrator": f"integrator {s.integrator}",
        "friction": f"friction {s.friction:g}/ps",
        "hydrogen_mass": f"hydrogen mass {s.hydrogen_mass or 0:g} amu",
    }
    kept = ", ".join(text for name, text in words.items() if name in s.kept)
    return {"kept": f"from the last stage: {kept}"} if kept else {}

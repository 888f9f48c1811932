"""The settings that decide a run's results, in words."""

from collections import Counter
from collections.abc import Mapping
from importlib import metadata

import numpy as np

from ..files import Input
from ..files.origin import Origin
from ..files.scheme import describe
from ..model.arrays import Floats
from ..model.box import lengths_and_angles
from ..model.text import printable
from ..model.topology import Topology
from ..selection import matching
from ..simulation import Simulation
from ..system import System
from ..system.makeup import hydrogen_masses, net_charge
from ..system.restraints import AnyRestraints, DihedralRestraints, Restraints
from .settings import RunSettings

Lines = dict[str, str | list[str]]

_INTEGRATORS = {
    "langevin": "Langevin (middle scheme)",
    "verlet": "velocity Verlet",
    "rescale": "leapfrog with stochastic velocity rescaling",
}
_KINDS = {"protein": "protein residues", "nucleic": "nucleotides", "water": "waters"}
_MOST_KINDS = 12


def version(package: str = "mlx-md") -> str:
    return next((d.version for d in metadata.distributions(name=package)), "(not installed)")


def as_text(lines: Mapping[str, str | list[str]]) -> str:
    """Each item of a list has a line of its own."""
    return "\n".join(
        f"{'' if n else name:17}{printable(text)}"
        for name, value in lines.items()
        for n, text in enumerate([value] if isinstance(value, str) else value)
    )


def describe_forces(simulation: Simulation, origin: Origin) -> Lines:
    system = simulation.system
    slow = ", without fast kernels and so much slower; 'mlx-md check' says why"
    masses = " and ".join(f"{mass:g}" for mass in hydrogen_masses(origin.thawed(system))[:4])
    counts = f"{system.atoms:,} atoms, {len(system.constraint_pairs):,} constraints"
    if origin.thawed_masses is not None:
        counts += f", {np.count_nonzero(origin.thawed_masses != system.masses):,} atoms frozen"
    if origin.light_masses is not None:
        counts += (
            f", masses repartitioned to at least {system.masses[system.masses > 0].min():g} amu"
        )
    return {
        "device": simulation.device + slow * (simulation.route != "kernels"),
        "force field": origin.force_field or [],
        "system": counts,
        "composition": describe_composition(system.topology),
        "net charge": describe_net_charge(system),
        "hydrogen mass": f"{masses} amu" if masses else [],
        "macros": [" ".join(origin.defines)] if origin.defines else [],
        "box": describe_box(simulation.box),
        **_describe_nonbonded(simulation, origin),
        "restraints": [_describe_restraints(each) for each in system.restraints],
        "note": list(origin.notes),
    }


def describe_composition(topology: Topology | None) -> str | list[str]:
    """Polymers by their residues, and the rest by name. No line, if the atoms have no elements."""
    if topology is None or not topology.atomic_numbers.any():
        return []
    kinds = topology.residue_names.astype(object)
    for selection, words in _KINDS.items():
        kinds[topology.atom_residues[matching(topology, selection)]] = words
    counts = list(Counter(kinds.tolist()).items())
    parts = [f"{count:,} {kind}" for kind, count in counts[:_MOST_KINDS]]
    return ", ".join(parts) + ", and others" * (len(counts) > _MOST_KINDS)


def describe_net_charge(system: System) -> str:
    return f"{charge:+g} e" if (charge := net_charge(system)) else "0"


def describe_box(box: Floats | None) -> str:
    if box is None:
        return "none: open space, with no periodic images"
    lengths, angles = lengths_and_angles(box)
    text = " x ".join(f"{length:.4f}" for length in lengths) + " nm"
    if not np.allclose(angles, 90):
        text += ", angles " + ", ".join(f"{angle:.2f}" for angle in angles)
    return text


def _describe_nonbonded(simulation: Simulation, origin: Origin) -> Lines:
    if (nonbonded := simulation.system.nonbonded) is None:
        return {"nonbonded": "no Coulomb or Lennard-Jones terms"}
    scheme = describe(nonbonded)
    lines: Lines = {
        "cutoff": scheme.pop("cutoff"),
        "Lennard-Jones": ", ".join(filter(None, (scheme.pop("Lennard-Jones"), origin.scheme))),
        "tail correction": scheme.pop("tail correction"),
        "electrostatics": scheme.pop("Coulomb"),
        "parameters": [f"{each.parameter} = {each.value:g}" for each in nonbonded.offsets],
        "also nonbonded": [
            "; ".join(f"{name} {text}" for name, text in describe(each).items())
            for each in simulation.system.further_nonbonded
        ],
    }
    for name, mesh, given in (
        (
            "Ewald" if nonbonded.electrostatics == "ewald" else "PME",
            simulation.long_range,
            nonbonded.alpha,
        ),
        ("LJ-PME", simulation.lj_long_range, nonbonded.lj_alpha),
    ):
        if mesh is not None:
            chosen = "as given" if given else f"for a tolerance of {nonbonded.ewald_tolerance:g}"
            grid = " x ".join(map(str, mesh.grid))
            lines[name] = f"alpha {mesh.alpha:.5f}/nm, grid {grid}, {chosen}"
    return lines


def _describe_restraints(restraints: AnyRestraints) -> str:
    """A set that comes from a topology, which has a row for each restraint."""
    k = np.asarray(restraints.force_constant)
    least, most = k[k > 0].min(initial=k.max()), k.max()
    span = f"k = {least:g}" + f" to {most:g}" * int(most > least)
    count = f"{len(np.asarray(restraints.atoms)):,}"
    if isinstance(restraints, DihedralRestraints):
        return f"{count} dihedrals, {span} kJ/mol/rad^2"
    if not isinstance(restraints, Restraints):
        return f"{count} distances, {span} kJ/mol/nm^2"
    held = np.broadcast_to(np.atleast_2d(k).any(axis=0), 3)
    axes = "" if held.all() else " along " + " and ".join(np.array([*"xyz"])[held])
    kind = "flat-bottomed positions" if np.any(restraints.radius) else "positions"
    origin = "the start" if restraints.reference is None else "a reference"
    return f"{count} {kind}{axes}, {span} kJ/mol/nm^2, to {origin} (scaling {restraints.scaling})"


def _describe_velocities(start: Input, settings: RunSettings) -> str:
    if start.velocities is None:
        return f"drawn at {settings.drawing_temperature:g} K"
    if start.velocities.any():
        return "from the input"
    return "zero, as the input has none and gen-vel = no"


def describe_run(simulation: Simulation, settings: RunSettings, start: Input) -> Lines:
    def atoms(selection: str) -> str:
        return f"{len(start.select(selection)):,} atoms ({selection})"

    lines = {"mlx-md": version(), **describe_forces(simulation, start.origin)}
    restraints, frames = list(lines["restraints"]), "none"
    if settings.restrain:
        restraints += [f"{atoms(settings.restrain)}, k = {settings.restraint_k:g} kJ/mol/nm^2"]
    lines["restraints"] = restraints or "none"
    mdp = {"mdp": [settings.mdp, *settings.mdp_notes]} if settings.mdp else {}
    if settings.frame_every:
        frames = f"{atoms(settings.save or 'all')} every {settings.frame_every:,} steps"
        more = ["velocities"] * settings.save_velocities + ["forces"] * settings.save_forces
        frames += f", with {' and '.join(more)}" if more else ""
    name = _INTEGRATORS.get(settings.integrator, f"splitting {settings.integrator}")
    if settings.minimize:
        force = "a largest" if settings.minimize_each_atom else "an RMS"
        lines["minimization"] = (
            f"to {force} force of {settings.minimize_tolerance:g} kJ/mol/nm, in at most "
            f"{settings.minimize_iterations:,} iterations"
        )
    if not settings.steps:
        return lines | _describe_kept(settings) | mdp
    if settings.replicas:
        lines["replica"] = f"{settings.replica}, of 0 to {settings.replicas - 1}"
    if method := settings.make_method():
        pace = f"a sample every {settings.sample_every:,} steps"
        pace += f", an exchange every {settings.exchange_every:,}" * bool(method.states)
        lines["free energy"] = [*method.describe(), pace]
    seed, stage = settings.seed, settings.stage
    length = settings.steps * settings.timestep
    log = f"every {settings.report_every:,} steps"
    if settings.mdp and settings.report_every > settings.steps:
        log = "at the last step"
    return lines | {
        "ensemble": _describe_ensemble(simulation, settings),
        "integrator": f"{name}, {1000 * settings.timestep:g} fs",
        "thermostat": _describe_thermostat(settings),
        "barostat": _describe_barostat(settings),
        **_describe_kept(settings),
        "velocities": _describe_velocities(start, settings),
        "seed": f"{seed}, stage {stage}" if stage > 1 else f"{seed}",
        "steps": f"{simulation.step:,} to {settings.last_step:,}, of {length:g} ps in all",
        "log": log,
        "trajectory": frames,
        **mdp,
    }


def _describe_ensemble(simulation: Simulation, settings: RunSettings) -> str:
    if not (settings.has_thermostat and settings.friction):
        return "NVE" if simulation.box is not None else "constant energy"
    if simulation.box is None:
        return "constant temperature"
    return "NVT" if settings.pressure is None else "NPT"


def _describe_thermostat(settings: RunSettings) -> str:
    if not settings.has_thermostat:
        return "none"
    target = f"{settings.temperature:g} K"
    if settings.temperatures:
        ladder = ", ".join(f"{temperature:g}" for temperature in settings.temperatures)
        target = f"{ladder} K, exchanged every {settings.exchange_every:,} steps"
    elif settings.annealing_times:
        points = zip(settings.annealing_temperatures, settings.annealing_times, strict=True)
        target = "annealing through " + ", ".join(f"{t:g} K at {time:g} ps" for t, time in points)
        target += ", repeated" * settings.annealing_repeats
    elif settings.heat_steps:
        ramp = f"a ramp from {settings.start_temperature:g} K"
        target += f" after {settings.heat_steps:,} steps of {ramp}"
    interval = f", every {settings.thermostat_every:,} steps" * (settings.thermostat_every > 1)
    return f"{target}, friction {settings.friction:g}/ps{interval}"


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
    fixed = f" with {' and '.join(settings.fixed_axes)} fixed" if settings.fixed_axes else ""
    if settings.anisotropic:
        return f"anisotropic{fixed}"
    return f"semi-isotropic{fixed}" if settings.semi_isotropic else "isotropic"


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

"""The settings of a run that an mdp file states. files/mdp has what it says of the system."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..files import Input
from ..files.mdp import Mdp
from ..files.mdp.groups import atoms_of, selection_of
from ..model.topology import Topology
from .mdp_coupling import Fields, annealing, barostat, thermostat
from .settings import MOST_ITERATIONS, MOST_STEPS, RANGES, RunSettings

_MINIMIZERS = ("steep", "cg", "l-bfgs")
_DYNAMICS = ("md", "md-vv", "md-vv-avek", "sd")
_XTC_PRECISION = 1000  # per nm


def minimizes(mdp: Mdp) -> bool:
    return mdp.choice("integrator") in _MINIMIZERS


def stated_settings(mdp: Mdp, given: Mapping[str, Any]) -> Fields:
    """Fields of RunSettings, with GROMACS's defaults for absent keys.

    `given` has the fields that will win over these, so nothing is refused that they replace. In it,
    "steps" only says that a length was given, and a "pressure" of None asks for constant volume.
    """
    notes: list[str] = []
    if minimizes(mdp) and "integrator" not in given:
        fields = _minimization(mdp, notes)
    else:
        if mdp.choice("integrator") not in _DYNAMICS and "integrator" not in given:
            mdp.refuse("integrator", f"mlx-md has {', '.join(_DYNAMICS + _MINIMIZERS)}")
        fields = _time(mdp, given, notes) | _velocities(mdp, given)
        fields |= thermostat(mdp, fields, given, notes)
        fields |= annealing(mdp, fields | dict(given), given)
        fields |= barostat(mdp, fields | dict(given), given, notes) | _output(mdp, given, notes)
    return fields | {"mdp": mdp.path.name, "mdp_notes": notes}


def as_stated(
    mdp: Mdp, start: Input, settings: RunSettings, draws: bool
) -> tuple[Input, RunSettings]:
    """The input and settings, with what of `mdp` needs both. `draws` asks for new velocities."""
    system, notes = start.system, list(settings.mdp_notes)
    assert system.topology is not None
    if settings.minimize and not settings.steps:
        return start, settings
    _check_groups(mdp, system.topology, settings)
    if settings.frame_every and settings.save is None:
        names = mdp.words(key := "compressed-x-grps") if mdp.count("nstxout-compressed") else []
        selections = [selection_of(mdp, key, name, system.topology) for name in names]
        if selections and "all" not in selections:
            settings = replace(settings, save=" or ".join(selections))

    nonbonded = system.nonbonded
    if settings.pressure is not None and nonbonded:
        if mdp.choice("DispCorr") == "ener" and nonbonded.dispersion:
            cause = "the tail correction of mlx-md acts on the pressure; use EnerPres"
            mdp.refuse("DispCorr", cause)
        jumps = nonbonded.modifier.kind == "none" and not (nonbonded.dispersion or nonbonded.lj_pme)
        if jumps and mdp.choice("vdw-modifier") == "none":
            # A volume move would feel the jump of the energy at the cutoff, and a virial does not.
            system = replace(system, nonbonded=replace(nonbonded, lj_modifier="shift"))
            notes.append(f"{mdp.stated('vdw-modifier')}: shifted, for the same forces and pressure")

    velocities = start.velocities
    if draws or mdp.choice("gen-vel") == "yes":
        velocities = None
    elif velocities is None:
        velocities = np.zeros_like(start.positions)
    return replace(start, system=system, velocities=velocities), replace(settings, mdp_notes=notes)


def _minimization(mdp: Mdp, notes: list[str]) -> Fields:
    iterations = mdp.count("nsteps", -1)
    if mdp.choice("integrator") != "l-bfgs":
        notes.append(f"{mdp.stated('integrator')}: minimized by L-BFGS")
    return {
        "steps": 0,
        "minimize": True,
        "minimize_iterations": iterations if 0 <= iterations < MOST_ITERATIONS else MOST_ITERATIONS,
        "minimize_tolerance": mdp.number("emtol", *RANGES["minimize_tolerance"]),
        "minimize_each_atom": True,
        "frame_every": 0,
    }


def _time(mdp: Mdp, given: Mapping[str, Any], notes: list[str]) -> Fields:
    fields: Fields = {
        "first_step": mdp.count("init-step", 0, MOST_STEPS),
        "time_origin": mdp.number("tinit", *RANGES["time_origin"]),
    }
    if "timestep" not in given:
        fields["timestep"] = mdp.number("dt", *RANGES["timestep"])
    if "steps" not in given:
        fields["steps"] = mdp.count("nsteps", -1, MOST_STEPS - 1)
        if fields["steps"] == -1:
            mdp.refuse("nsteps", "a run needs a length; give --steps or --time-ns")
    if mdp.choice("mts") == "yes":
        notes.append(f"{mdp.stated('mts')}: all forces are computed at every step")
    removes = mdp.choice("comm-mode") != "none" and mdp.count("nstcomm")
    if removes and _names_parts(mdp, "comm-grps"):
        notes.append(f"{mdp.stated('comm-grps')}: one centre of mass, that of the whole system")
    return fields


def _velocities(mdp: Mdp, given: Mapping[str, Any]) -> Fields:
    fields: Fields = {}
    keys = ["ld-seed"]
    if mdp.choice("gen-vel") == "yes":
        if mdp.choice("continuation") == "yes":
            mdp.refuse("gen-vel", f"new velocities do not go with {mdp.stated('continuation')}")
        if not given.keys() & {"temperature", "temperatures", "heat_from"}:
            fields["velocity_temperature"] = mdp.number("gen-temp", *RANGES["temperature"])
        keys.append("gen-seed")
    # One seed gives all random numbers here, so it depends on each that is set.
    for seed in dict.fromkeys(mdp.count(key) for key in keys if mdp.count(key) != -1):
        fields["seed"] = (fields.get("seed", 0) * 2**32 + seed) % 2**63
    return fields


def _output(mdp: Mdp, given: Mapping[str, Any], notes: list[str]) -> Fields:
    most = int(RANGES["frame_every"][1])
    rows, frames = (
        mdp.count(first, 0, most) or mdp.count(second, 0, most)
        for first, second in (("nstenergy", "nstlog"), ("nstxout-compressed", "nstxout"))
    )
    options = {"nstvout": "save_velocities", "nstfout": "save_forces"}
    unwritten = [key for key, name in options.items() if mdp.count(key) and name not in given]
    if mdp.count("nstxout") not in (0, frames) and "frame_every" not in given:
        unwritten.insert(0, "nstxout")
    if _names_parts(mdp, "energygrps"):
        unwritten.append("energygrps")
    if unwritten:
        notes.append(f"{', '.join(map(mdp.stated, unwritten))}: not written")
    if frames and given.get("trajectory_format", "xtc") == "xtc" and given.get("frame_every", 1):
        if frames == mdp.count("nstxout"):
            notes.append(f"{mdp.stated('nstxout')}: written as XTC, to 0.001 nm")
        elif mdp.number("compressed-x-precision") != _XTC_PRECISION:
            notes.append(f"{mdp.stated('compressed-x-precision')}: XTC is written to 0.001 nm")
    return {"report_every": rows or MOST_STEPS, "frame_every": frames}


def _names_parts(mdp: Mdp, key: str) -> bool:
    return [name.lower() for name in mdp.words(key)] not in ([], ["system"])


def _check_groups(mdp: Mdp, topology: Topology, settings: RunSettings) -> None:
    """As grompp does, if there is an index file. Without one, no result depends on them."""
    if not topology.groups:
        return
    for name in mdp.words("comm-grps"):
        atoms_of(mdp, "comm-grps", name, topology)
    if settings.has_thermostat and mdp.has("tc-grps"):
        groups = [atoms_of(mdp, "tc-grps", name, topology) for name in mdp.words("tc-grps")]
        counts = np.bincount(np.concatenate(groups), minlength=topology.atoms)
        if len(wrong := np.flatnonzero(counts != 1)):
            atom = wrong[0]
            mdp.refuse(
                "tc-grps", f"atom {atom + 1} is in {counts[atom]} of these groups, not in one"
            )

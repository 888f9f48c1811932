"""All that a simulation needs to go on, in one file. docs/checkpoints.md gives the format."""

import dataclasses
import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mlx.core as mx
import numpy as np

from . import _simt
from .engine.frame import Settings, Snapshot, clock
from .engine.stepper import Cursor
from .engine.tuner import Plan
from .files import trees as parameters
from .files.archive import read_archive, write_archive
from .files.reading import FileError
from .files.text import printable
from .files.writing import flush_folder
from .model.arrays import Floats
from .restraints import RestraintForce
from .system import System

if TYPE_CHECKING:
    from .simulation import Simulation

KIND, VERSION = "checkpoint", 2
PARTICLES = ("positions", "corrections", "velocities", "images", "box")


class Mismatch(ValueError):
    """A sound checkpoint that belongs to another simulation."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(printable(f"{path}: {cause}"))


@dataclasses.dataclass(frozen=True)
class Particles:
    """Where a checkpoint stands, in nm and ps: enough to start another simulation from."""

    positions: Floats  # (atoms, 3), unwrapped
    velocities: Floats
    box: Floats
    step: int
    time: float
    temperature: float | None  # the thermostat's, in K
    extra: dict[str, Any]
    system_fingerprint: str

    def fits(self, system: System) -> bool:
        """Whether the checkpoint was written with this very system."""
        return fingerprint(system) == self.system_fingerprint


def read_particles(path: str | os.PathLike[str]) -> Particles:
    content, arrays = _read(Path(path))
    near, fine, velocities, images, box = (arrays[name].astype(np.float64) for name in PARTICLES)
    settings, step, (first_step, first_time) = (
        Settings(**content["settings"]),
        content["step"],
        content["origin"],
    )
    temperature = settings.temperature + settings.ramp_rate * max(content["ramp_end"] - step, 0)
    return Particles(
        positions=(near + fine)[:, :3] + images @ box + arrays["rounding"],
        velocities=velocities[:, :3],
        box=box,
        step=step,
        time=first_time + (step - first_step) * settings.timestep,
        temperature=temperature if content["thermostat"] else None,
        extra=content["extra"],
        system_fingerprint=content["system"],
    )


def save(simulation: "Simulation", path: Path, extra: dict[str, Any]) -> None:
    if path.is_dir():
        raise FileError(path, "it is a folder, and a checkpoint is a file")
    loop, field = simulation._loop, simulation._field
    cursor = loop.cursor
    arrays: dict[str, mx.array] = {name: getattr(cursor.frame, name) for name in PARTICLES}
    arrays |= {"barostat_tally": cursor.tally}
    for level, snapshot in ("outer", cursor.built), ("inner", cursor.pruned):
        if snapshot is not None:
            arrays |= {f"{level}_{name}": array for name, array in snapshot._asdict().items()}
    stored = {name: _simt.to_host(array) for name, array in arrays.items()} | {
        "anchors": simulation._molecules.anchors,
        "rounding": simulation._rounding,
        "displacements": np.array(loop.tuner.moments),
    }
    if field.restraints:
        stored |= {"restraint_centers": field.restraints.centers}
        stored |= {"restraint_offsets": field.restraints.offsets}
    search_box, _, room = loop.maker.planned
    content = {
        "system": simulation._fingerprint,
        "step": cursor.step,
        "seed": simulation.seed,
        "velocity_draws": simulation._velocity_draws,
        "thermostat": simulation._thermostatted,
        "parameters": {
            name: parameters.encode(force.parameters, stored)
            for name, force in field.custom.items()
        },
        "origin": simulation._origin,
        "settings": simulation._settings._asdict(),
        "ramp_end": simulation._ramp_end,
        "barostat": simulation.barostat and dataclasses.asdict(simulation.barostat),
        "constrained": simulation._constrained,
        "mesh_box": field.planned_box.tolist(),
        "known_forces": list(cursor.frame.forces),
        "lists": {
            "representation": "schedule" if field.kernels else "pairs",
            "plan": loop.plan._asdict(),
            "ages": [cursor.outer_age, cursor.inner_age],
            "search_box": search_box.tolist(),
            "room": room,
            "needed": loop.needed,
            "least_skin": loop.tuner.least_skin,
            "started": loop.started,
            "review_at": loop.review_at,
        },
        "extra": extra,
    }
    new = path.with_name(f"{path.name}.new")
    write_archive(new, KIND, VERSION, content, stored, replace=True)
    if path.exists():
        path.replace(path.with_name(f"{path.name}.previous"))
    new.replace(path)
    flush_folder(path.parent)


def load(simulation: "Simulation", path: Path, keep_seed: bool) -> dict[str, Any]:
    content, arrays = _read(path)
    loop, field = simulation._loop, simulation._field
    settings, barostat = Settings(**content["settings"]), simulation.barostat
    for what, there, here in [
        ("system", content["system"], simulation._fingerprint),
        ("time step", settings.timestep, simulation.timestep),
        ("barostat", content["barostat"], barostat and dataclasses.asdict(barostat)),
    ]:
        if there != here:
            raise Mismatch(path, f"it was written with another {what}: {there}, not {here}")
    _check_forces(simulation, path, content, arrays)
    if not (content["thermostat"] and simulation._thermostatted):
        # Only a thermostat has settings to hand on, and only a thermostat takes them.
        own = simulation._settings
        settings = settings._replace(
            friction=own.friction, temperature=own.temperature, ramp_rate=own.ramp_rate
        )
        content["ramp_end"] = content["step"] + simulation._ramp_steps(simulation.step)

    def upload(name: str) -> mx.array:
        return _simt.to_device(arrays[name], arrays[name].dtype.type)

    def snapshot(level: str) -> Snapshot | None:
        names = [f"{level}_{name}" for name in Snapshot._fields]
        return Snapshot(*map(upload, names)) if names[0] in arrays else None

    if not keep_seed:
        simulation._seed = content["seed"]
        loop.stepper.proposals.reseed([simulation.seed])
    # Never fewer, or velocities drawn after each of several loads would be the same.
    simulation._velocity_draws = max(simulation._velocity_draws, content["velocity_draws"])
    for name, stored in content["parameters"].items():
        parameters.decode(stored, arrays, field.custom[name].parameters)
    simulation._origin, simulation._ramp_end = tuple(content["origin"]), content["ramp_end"]
    simulation._constrained = content["constrained"]
    simulation._rounding = arrays["rounding"]
    simulation._molecules.set_anchors(arrays["anchors"])
    simulation._configure(**settings._asdict())
    if field.restraints:
        targets = arrays["restraint_centers"], arrays["restraint_offsets"]
        field.restraints = RestraintForce(*targets, field.kernels)
    field.plan_mesh(np.array(content["mesh_box"]))
    loop.stepper.recompile()

    step, lists = content["step"], content["lists"]
    loop.box, loop.plan = arrays["box"].astype(np.float64), Plan(**lists["plan"])
    loop.needed, loop.started, loop.review_at = (
        lists["needed"],
        lists["started"],
        lists["review_at"],
    )
    loop.tuner.moments, loop.tuner.least_skin = (
        arrays["displacements"].tolist(),
        lists["least_skin"],
    )
    loop.maker.plan_search(np.array(lists["search_box"]), loop.plan.outer_skin, lists["room"])
    particles: dict[str, Any] = {name: upload(name) for name in PARTICLES}
    frame = loop.cursor.frame._replace(
        **particles,
        clock=clock(step, simulation.seed, simulation._ramp_steps(step)),
    )
    # Only the names count: the loop evaluates these again when it has made the lists again.
    known = dict.fromkeys((g for g in content["known_forces"] if g in field.groups), frame.rows)
    loop.cursor = Cursor(
        step,
        frame._replace(forces=known),
        upload("barostat_tally"),
        None,
        snapshot("outer"),
        snapshot("inner"),
        *lists["ages"],
    )
    extra: dict[str, Any] = content["extra"]
    return extra


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The content and the arrays, as the newest version has them."""
    archive = read_archive(path, KIND, VERSION)
    content = archive.content
    if archive.version == 1:
        settings = Settings(**content["settings"])
        thermostat = bool(settings.temperature or settings.ramp_rate)
        content |= {"thermostat": thermostat, "velocity_draws": 0, "parameters": {}}
    return content, archive.arrays


def _check_forces(
    simulation: "Simulation", path: Path, content: dict[str, Any], arrays: dict[str, Any]
) -> None:
    """Refuse a checkpoint that would change the restrained atoms, or lose a custom force."""
    field, nobody = simulation._field, np.zeros((1, 4))
    there = np.flatnonzero(arrays.get("restraint_offsets", nobody)[:, 3])
    here = np.flatnonzero((field.restraints.offsets if field.restraints else nobody)[:, 3])
    if len(odd := np.setxor1d(there, here)):
        raise Mismatch(
            path,
            f"it was written with another choice of restraints: on {len(there)} atoms, not "
            f"{len(here)}, and they first differ at atom {odd[0]}",
        )
    for name, stored in content["parameters"].items():
        if name not in field.custom:
            raise Mismatch(
                path,
                f"it was written with the custom force '{name}', which this simulation lacks; "
                "to go on without it, load the checkpoint with it and then assign custom_forces",
            )
        stored_names, names = parameters.names(stored), sorted(field.custom[name].parameters)
        if stored_names != names:
            raise Mismatch(
                path,
                f"it was written with other parameters of the custom force '{name}': "
                f"{stored_names}, not {names}",
            )


def fingerprint(system: System) -> str:
    """Of what decides the forces. It does not change when a later release adds empty tables."""
    digest = hashlib.sha256()

    def add(value: Any) -> None:
        if dataclasses.is_dataclass(value):
            for field in dataclasses.fields(value):
                add(getattr(value, field.name))
        elif isinstance(value, tuple):
            for item in value:
                add(item)
        elif value is not None:
            digest.update(np.asarray(value, "<f8").tobytes())

    for field in dataclasses.fields(system):
        if field.name not in ("box", "topology"):
            add(getattr(system, field.name))
    return digest.hexdigest()[:32]

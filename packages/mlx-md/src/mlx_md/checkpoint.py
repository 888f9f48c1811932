"""All that a simulation needs to go on, in one file. docs/checkpoints.md gives the format."""

import dataclasses
import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mlx.core as mx
import numpy as np

from . import _simt
from .engine.frame import Settings, Snapshot, clock
from .engine.stepper import Cursor
from .engine.tuner import Plan
from .files.archive import read_archive, write_archive
from .system import System

if TYPE_CHECKING:
    from .simulation import Simulation

KIND, VERSION = "checkpoint", 1
PARTICLES = ("positions", "corrections", "velocities", "box")


def save(simulation: "Simulation", path: Path, extra: dict[str, Any]) -> None:
    loop, field = simulation._loop, simulation._field
    cursor = loop.cursor
    arrays: dict[str, mx.array] = {name: getattr(cursor.frame, name) for name in PARTICLES}
    arrays |= {"images": cursor.images, "barostat_tally": cursor.tally}
    for level, snapshot in ("outer", cursor.built), ("inner", cursor.pruned):
        if snapshot is not None:
            arrays |= {f"{level}_{name}": array for name, array in snapshot._asdict().items()}
    if field.restraints:
        arrays |= {"restraint_centers": field.restraints.centers}
        arrays |= {"restraint_offsets": field.restraints.offsets}
    stored = {name: _simt.to_host(array) for name, array in arrays.items()} | {
        "anchors": simulation._molecules.anchors,
        "rounding": simulation._rounding,
        "displacements": np.array(loop.tuner.moments),
    }
    search_box, _, room = loop.maker.planned
    content = {
        "system": simulation._fingerprint,
        "step": cursor.step,
        "seed": simulation.seed,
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


def load(simulation: "Simulation", path: Path, keep_seed: bool) -> dict[str, Any]:
    archive = read_archive(path, KIND, VERSION)
    content, arrays = archive.content, archive.arrays
    loop, field = simulation._loop, simulation._field
    settings, barostat = Settings(**content["settings"]), simulation.barostat
    for what, there, here in [
        ("system", content["system"], simulation._fingerprint),
        ("time step", settings.timestep, simulation.timestep),
        ("barostat", content["barostat"], barostat and dataclasses.asdict(barostat)),
        ("choice of restraints", "restraint_centers" in arrays, field.restraints is not None),
    ]:
        if there != here:
            raise ValueError(f"{path} was written with another {what}: {there}, not {here}")

    def upload(name: str) -> mx.array:
        return _simt.to_device(arrays[name], arrays[name].dtype.type)

    def snapshot(level: str) -> Snapshot | None:
        names = [f"{level}_{name}" for name in Snapshot._fields]
        return Snapshot(*map(upload, names)) if names[0] in arrays else None

    if not keep_seed:
        simulation.seed = content["seed"]
        loop.stepper.proposals.reseed([simulation.seed])
    simulation._origin, simulation._ramp_end = tuple(content["origin"]), content["ramp_end"]
    simulation._constrained = content["constrained"]
    simulation._rounding = arrays["rounding"]
    simulation._molecules.set_anchors(arrays["anchors"])
    simulation._configure(**settings._asdict())
    if field.restraints:
        field.restraints.centers = upload("restraint_centers")
        field.restraints.offsets = upload("restraint_offsets")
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
        upload("images"),
        upload("barostat_tally"),
        None,
        snapshot("outer"),
        snapshot("inner"),
        *lists["ages"],
    )
    extra: dict[str, Any] = content["extra"]
    return extra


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

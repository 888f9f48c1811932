"""Saves and restores all that an engine needs to go on. Each force and move answers by its name."""

import functools
import json
from collections import Counter
from pathlib import Path

import mlx.core as mx
import numpy as np

from .. import _simt
from ..dynamics.settings import Settings
from ..files import trees
from ..files.archive import write_archive
from ..files.checkpoint import KIND, VERSION, Content, read_checkpoint
from ..files.reading import FileError
from ..files.writing import flush_folder
from ..forces.transfer import as_array
from ..model.text import printable
from .engine import Engine
from .lists import Origin
from .stepper import Progress

# The file's name for each of a snapshot's arrays.
_ORIGIN = {"positions": "near_box", "corrections": "corrections", "box": "box"}
_ARRAYS = _ORIGIN | {"velocities": "velocities", "images": "images"}


class Mismatch(ValueError):
    """A sound checkpoint that belongs to another simulation."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(printable(f"{path}: it was written with {cause}"))


def save(engine: Engine, path: Path, more: Content) -> None:
    """`more` goes into the content as it is."""
    if path.is_dir():
        raise FileError(path, "it is a folder, and a checkpoint is a file")
    engine.follow_parameters()
    progress, snapshot, table = engine.loop.progress, engine.snapshot, engine.field.parameters
    arrays = {name: _simt.to_host(getattr(snapshot, field)) for name, field in _ARRAYS.items()}
    for level, origin in ("outer", progress.built), ("inner", progress.pruned):
        for name, field in _ORIGIN.items() if origin else ():
            arrays[f"{level}_{name}"] = _simt.to_host(getattr(origin, field))
    arrays |= {"anchors": engine.molecules.anchors, "rounding": engine.rounding}
    arrays["displacements"] = np.array(engine.loop.tuner.moments)

    def parameter(key: str) -> Content:
        own = table.is_own(key) or table.force_of(key).name not in table.changeable_groups
        value = table.tree(key, snapshot.parameters) if own else table.given(key)
        return {"own": own, "value": trees.encode(value, arrays)}

    content = more | {
        "system": engine.fingerprint,
        "step": engine.step,
        "seed": engine.seed,
        "origin": engine.time_origin,
        "thermostat": engine.dynamics.has_temperature,
        "settings": engine.settings._asdict(),
        "ramp_end": engine.ramp_end,
        "constrained": engine.constrained,
        "forces": {
            name: {
                "fingerprint": force.fingerprint,
                "saved": force.saved(),
                "parameters": {word: parameter(f"{name}.{word}") for word in force.parameters},
            }
            for name, force in engine.field.forces.items()
        },
        "moves": _moves(engine),
        "variables": {name: trees.encode(a, arrays) for name, a in snapshot.variables.items()},
        "integrator_variables": sorted(engine.integrator.variables),
        "known_forces": list(snapshot.forces),
        "known_energies": list(snapshot.energies),
        "lists": engine.loop.saved(),
    }
    new = path.with_name(f"{path.name}.new")
    write_archive(new, KIND, VERSION, content, arrays, replace=True)
    if path.exists():
        path.replace(path.with_name(f"{path.name}.previous"))
    new.replace(path)
    flush_folder(path.parent)


def load(engine: Engine, path: Path, keep_seed: bool) -> Content:
    """Returns the content. A checkpoint that is refused changes nothing."""
    content, arrays = read_checkpoint(path)
    variables = {
        name: as_array(trees.decode(stored, arrays, None))
        for name, stored in content["variables"].items()
        # Another integrator's are of no use, and a move may come back for its own.
        if name in engine.snapshot.variables or name not in content["integrator_variables"]
    }
    _check(engine, path, content, variables)
    _check_forces(engine, path, content["forces"], arrays)
    own_values = _own_values(engine, path, content["forces"], arrays)
    settings, ramp_end = Settings(**content["settings"]), content["ramp_end"]
    if not (content["thermostat"] and engine.dynamics.has_temperature):
        # Only a thermostat has settings to hand on, and only a thermostat takes them.
        settings, ramp_end = engine.settings, content["step"] + engine.ramp_steps

    def upload(name: str) -> mx.array:
        return _simt.to_device(arrays[name], arrays[name].dtype.type)

    def origin(level: str) -> Origin | None:
        if f"{level}_box" not in arrays:
            return None
        return Origin(**{field: upload(f"{level}_{name}") for name, field in _ORIGIN.items()})

    _restore_forces(engine, content["forces"], own_values, arrays)
    own = engine.snapshot
    # Only the names count: the loop evaluates these again when it has made the lists again.
    forces, energies = (
        dict.fromkeys(
            (group for group in content[key] if group in engine.field.forces), own.by_slot
        )
        for key in ("known_forces", "known_energies")
    )
    snapshot = own._replace(
        **{field: upload(name) for name, field in _ARRAYS.items()},  # type: ignore[arg-type]
        forces=forces,
        energies=energies,
        variables=own.variables | variables,
    )
    progress = Progress(content["step"], snapshot, None, origin("outer"), origin("inner"))
    engine.molecules.set_anchors(arrays["anchors"])
    engine.loop.restore(content["lists"], progress, arrays["box"].astype(np.float64))
    engine.loop.tuner.moments = arrays["displacements"].tolist()
    engine.time_origin, engine.ramp_end = tuple(content["origin"]), ramp_end
    engine.constrained, engine.rounding = content["constrained"], arrays["rounding"]
    engine.settings = settings
    engine.reseed(engine.seed if keep_seed else content["seed"])
    return content


def _moves(engine: Engine) -> Content:
    """Their settings by name, as a file gives them back. A second of one name is "name 2"."""
    settings, counts = {}, Counter[str]()
    for move in engine.moves:
        if (saved := move.saved()) is not None:
            counts[move.name] += 1
            name = move.name if counts[move.name] == 1 else f"{move.name} {counts[move.name]}"
            settings[name] = json.loads(json.dumps(saved))
    return settings


def _own_values(
    engine: Engine, path: Path, stored_forces: Content, arrays: trees.Arrays
) -> Content:
    """By key, the stored parameters that do not go back into a force's own dictionary."""
    table, present, values = engine.field.parameters, engine.snapshot.parameters, {}
    for name, stored in stored_forces.items():
        for word, parameter in stored["parameters"].items():
            if parameter["own"] or name not in table.changeable_groups:
                key = f"{name}.{word}"
                values[key] = trees.decode(parameter["value"], arrays, table.tree(key, present))
                try:
                    table.check(present, key, values[key])
                except ValueError as error:
                    raise Mismatch(path, f"another force '{name}': here, {error}") from None
    return values


def _restore_forces(
    engine: Engine, stored_forces: Content, own_values: Content, arrays: trees.Arrays
) -> None:
    for name, stored in stored_forces.items():
        engine.field.forces[name].restore(stored["saved"])
        for word, parameter in stored["parameters"].items():
            if (key := f"{name}.{word}") not in own_values:  # the user finds it where she put it
                decode = functools.partial(trees.decode, parameter["value"], arrays)
                engine.field.parameters.give_back(key, decode)
    engine.set_parameters(own_values)


def _check(engine: Engine, path: Path, content: Content, variables: dict[str, mx.array]) -> None:
    moves = _moves(engine)
    compared: list[tuple[str, object, object]] = [
        ("system", content["system"], engine.fingerprint),
        ("time step", content["settings"]["timestep"], engine.settings.timestep),
        *((name, content["moves"].get(name), moves.get(name)) for name in moves | content["moves"]),
    ]
    if (names := content["integrator_variables"]) and engine.integrator.variables:
        own_names = sorted(engine.integrator.variables)
        compared.append(("integrator, with the variables", names, own_names))
    for name, array in variables.items():
        own = engine.snapshot.variables.get(name, array)
        compared.append((f"shape of the variable '{name}'", array.shape, own.shape))
    for what, there, here in compared:
        if there != here:
            raise Mismatch(path, f"another {what}: {there}, not {here}")


def _check_forces(engine: Engine, path: Path, stored_forces: Content, arrays: trees.Arrays) -> None:
    forces = engine.field.forces
    for name in forces | stored_forces:
        force, stored = forces.get(name), stored_forces.get(name)
        if (force.fingerprint if force else "") != (stored["fingerprint"] if stored else ""):
            detail = "only one of them has any"
            if force and stored:
                each = stored["parameters"].items()
                detail = force.difference(
                    {k: trees.decode(p["value"], arrays, None) for k, p in each}
                )
            raise Mismatch(path, f"another choice of {name}: {detail}")
        if force is None:
            raise Mismatch(
                path,
                f"the force '{name}', which this simulation lacks; to go on without it, load the "
                "checkpoint with it and then assign custom_forces",
            )
        if stored and (there := sorted(stored["parameters"])) != (here := sorted(force.parameters)):
            raise Mismatch(path, f"other parameters of the force '{name}': {there}, not {here}")

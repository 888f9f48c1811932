"""Reads a checkpoint of any released version. docs/checkpoints.md gives the format."""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from ..model.arrays import Floats, digest
from ..model.box import box_or_none
from ..system import System
from ..terms import Table
from . import trees
from .archive import read_archive
from .reading import PathLike

KIND, VERSION = "checkpoint", 2

Content = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Particles:
    """Where a checkpoint stands, in nm and ps: enough to start another simulation from."""

    positions: Floats  # (atoms, 3), unwrapped
    velocities: Floats
    box: Floats | None
    step: int
    time: float
    temperature: float | None  # the thermostat's, in K
    extra: dict[str, Any]
    system_fingerprint: str

    def fits(self, system: System) -> bool:
        """Whether the checkpoint was written with this very system."""
        return fingerprint(system) == self.system_fingerprint


def read_checkpoint(path: PathLike) -> tuple[Content, trees.Arrays]:
    """The content and the arrays, as the newest version has them."""
    archive = read_archive(path, KIND, VERSION)
    content, arrays = archive.content, archive.arrays
    return _from_version_1(content, arrays) if archive.version == 1 else (content, arrays)


def read_particles(path: PathLike) -> Particles:
    content, arrays = read_checkpoint(path)
    near_box, corrections, velocities, images, box = (
        arrays[name].astype(np.float64)
        for name in ("positions", "corrections", "velocities", "images", "box")
    )
    settings, step = content["settings"], content["step"]
    first_step, first_time = content["origin"]
    ramp = settings["ramp_rate"] * max(content["ramp_end"] - step, 0)
    return Particles(
        positions=(near_box + corrections)[:, :3] + images @ box + arrays["rounding"],
        velocities=velocities[:, :3],
        box=box_or_none(box),
        step=step,
        time=first_time + (step - first_step) * settings["timestep"],
        temperature=settings["temperature"] + ramp if content["thermostat"] else None,
        extra=content["extra"],
        system_fingerprint=content["system"],
    )


# Stored checkpoints hold the hash of these fields, in this order, so neither may ever change. Any
# other field counts after them, with its name, and only if it differs from its default.
_HASHED = {
    "System": "masses nonbonded constraint_pairs constraint_lengths molecules "
    "remove_center_of_mass_motion bonds angles torsions rb_torsions impropers cmaps pairs_14 "
    "offset_sites frame_sites",
    "Nonbonded": (
        "charges lennard_jones exclusions cutoff switch ewald_tolerance alpha grid dispersion"
    ),
    "MixedLennardJones": "sigma epsilon",
    "TabulatedLennardJones": "types c12 c6",
    "Bonds": "atoms length k",
    "Angles": "atoms angle k",
    "PeriodicTorsions": "atoms periodicity phase k",
    "RyckaertBellemansTorsions": "atoms coefficients",
    "Impropers": "atoms angle k wraps",
    "Cmaps": "atoms map energies",
    "Pairs": "atoms charge_product c12 c6",
    "OffsetSites": "atoms weights",
    "FrameSites": "atoms weights position",
}
# The box changes in a run, names decide no force, and each further force answers for itself.
_NOT_HASHED = {"box", "topology", "forces", "restraints"}


def fingerprint(system: System) -> str:
    """Of what decides the system's own forces."""
    hashed = hashlib.sha256()

    def add(value: Any) -> None:
        if dataclasses.is_dataclass(value):
            kinds = (c.__name__ for c in type(value).__mro__ if c.__name__ in _HASHED)
            names = _HASHED.get(next(kinds, ""), "").split()
            for name in names:
                add(getattr(value, name))
            for field in dataclasses.fields(value):
                part = getattr(value, field.name)
                if field.name not in {*names, *_NOT_HASHED} and not _is_default(part, field):
                    add((field.name, part))
        elif isinstance(value, tuple):
            for item in value:
                add(item)
        elif isinstance(value, str):
            hashed.update(value.encode())
        elif value is not None:
            hashed.update(np.asarray(value, "<f8").tobytes())

    add(system)
    return hashed.hexdigest()[:32]


def _is_default(value: Any, field: dataclasses.Field[Any]) -> bool:
    return not len(value) if isinstance(value, Table | np.ndarray) else bool(value == field.default)


def _from_version_1(content: Content, arrays: trees.Arrays) -> tuple[Content, trees.Arrays]:
    """Version 1 knew the mesh, the restraints and the barostat by name."""
    settings, lists = content["settings"], content["lists"]
    force_constant, _ = settings.pop("restraint"), settings.pop("pressure")
    forces: Content = {"mesh": {"fingerprint": "", "saved": content["mesh_box"], "parameters": {}}}
    if "restraint_offsets" in arrays:
        values = {name: arrays[name] for name in ("restraint_centers", "restraint_offsets")}
        restrained = values["restraint_offsets"][:, 3:]
        values["restraint_shapes"] = np.pad(restrained.repeat(3, axis=1), [(0, 0), (0, 1)])
        values["restraint_force_constant"] = np.array(force_constant)
        forces["restraints"] = {
            "fingerprint": digest(np.flatnonzero(restrained)),
            "saved": None,
            "parameters": {
                name: {"own": True, "value": trees.encode(value, arrays)}
                for name, value in values.items()
            },
        }
    moves, variables = {}, {}
    tally = arrays["barostat_tally"]
    if barostat := content["barostat"]:
        moves["barostat"] = barostat | {
            "anisotropic": False,
            "flexible": False,
            "surface_tension": 0,
        }
    if barostat or tally[:, 1].any():
        variables["_barostat"] = np.vstack([tally, np.tile([tally[0, 0], 0, 0, 0], (4, 1))])
    search = {
        "box": lists["search_box"],
        "skin": lists["plan"]["outer_skin"],
        "room": lists["room"],
    }
    return content | {
        "thermostat": bool(settings["temperature"] or settings["ramp_rate"]),
        "velocity_draws": 0,
        "forces": forces,
        "moves": moves,
        "variables": {name: trees.encode(value, arrays) for name, value in variables.items()},
        "integrator_variables": [],
        "known_energies": [],
        "lists": lists | {"search": search, "search_within": None, "jumps": [[], 0, 0]},
    }, arrays

"""What a stage keeps of the run that it starts from."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..files.earlier_runs import read_checkpoint
from ..files.formats import Format, identify
from ..files.prepared import read_prepared
from ..files.reading import blame, read_text
from ..files.run_files import run_folder_of
from ..system.hydrogen_mass import repartition_hydrogen_mass
from .folder import RunFolder
from .settings import OF_A_BAROSTAT, RunSettings

# The fields of RunSettings that a stage keeps, unless its options say otherwise.
KEPT = (
    "temperature",
    *OF_A_BAROSTAT,
    "timestep",
    "integrator",
    "friction",
    "thermostat_every",
    "hydrogen_mass",
)
_ORDINARY_HYDROGEN = 1.1  # amu, at most
_MARKER_MASS = 1.0 + 2**-20  # which no force field gives to any atom


def last_stage(topology: Path, coordinates: Path | None, has_mdp: bool) -> RunSettings | None:
    """The settings of the run that the coordinates, or else the topology, come from.

    A replica that exchanged temperatures has the one that it ended at, or else still its ladder.
    If the next stage `has_mdp`, that file has the say on masses, unless an option changed them.
    """
    for path in filter(None, (coordinates, topology)):
        if path.exists() and (settings := _settings_at(path)):
            if has_mdp and settings.hydrogen_mass is None:
                return settings
            return _with_hydrogen_mass(settings, run_folder_of(path), topology)
    return None


def _settings_at(path: Path) -> RunSettings | None:
    if identify(path) is Format.CHECKPOINT:
        return _from_checkpoint(path)
    if (place := run_folder_of(path)) is None:
        return None
    folder = RunFolder(place)
    folder.check_single()
    # A final state has the checkpoint of its step beside it, unless that was deleted.
    with suppress(ValueError):
        if settings := _from_checkpoint(folder.checkpoint):
            return settings
    if not folder.settings.exists():
        return None
    settings = folder.read_settings()
    with suppress(ValueError, LookupError, TypeError):
        record = json.loads(read_text(RunFolder(place.resolve().parent).completion))
        final = record["final_temperatures"][settings.replica]
        settings = replace(settings, temperature=float(final), temperatures=None)
    return settings


def _from_checkpoint(path: Path) -> RunSettings | None:
    """None for one that a Python program wrote."""
    particles = read_checkpoint(path)
    if not {"settings", "marks"} <= particles.extra.keys():
        return None
    with blame(path, Format.CHECKPOINT):
        settings = RunSettings.from_fields(particles.extra["settings"])
    if (settings.temperatures or settings.annealing_times) and particles.temperature:
        return replace(settings, temperature=particles.temperature, temperatures=None)
    return settings


def _with_hydrogen_mass(settings: RunSettings, place: Path | None, topology: Path) -> RunSettings:
    """The run's system may have come with heavy hydrogens, and so may another prepared one."""
    earlier = RunFolder(place).system if place else None
    prepared = RunFolder(topology).system if topology.is_dir() else topology
    if prepared != earlier and _heavy_hydrogen_mass(prepared):
        return replace(settings, hydrogen_mass=None)
    if earlier and settings.hydrogen_mass is None:
        return replace(settings, hydrogen_mass=_heavy_hydrogen_mass(earlier))
    return settings


def _heavy_hydrogen_mass(path: Path) -> float | None:
    """In amu, if this is a prepared system whose hydrogens have all been given one greater mass."""
    with suppress(ValueError):
        prepared = read_prepared(path)
        system = prepared.origin.thawed(prepared.system)
        movable = repartition_hydrogen_mass(system, _MARKER_MASS).masses == _MARKER_MASS
        masses = system.masses[movable]
        if len(masses) and masses.min() > _ORDINARY_HYDROGEN and np.ptp(masses) < 1e-3:
            return float(masses[0])
    return None

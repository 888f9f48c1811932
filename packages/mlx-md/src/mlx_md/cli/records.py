"""What a command records of itself, for a run's provenance.json."""

import hashlib
import json
import platform
import sys
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from ..engine.checks.report import device_name
from ..files import Input
from ..files.reading import PathLike
from ..files.run_files import run_folder_of
from ..jobs import RunFolder
from ..jobs.header import version
from ..jobs.provenance import Record, read_records
from ..system.makeup import hydrogen_masses, net_charge
from .arguments import COMMAND_LINE
from .console import shell_word
from .input_options import InputOptions

_PACKAGES = ("mlx-md", "mlx-neighbor", "mlx-pme", "mlx-constraints", "mlx", "numpy", "scipy")
_WHERE_USED = ("openmm", "pdbfixer")


def command_record() -> Record:
    """It names no user, host or working directory, as folders get passed on and published."""
    packages = [*_PACKAGES, *(name for name in _WHERE_USED if name in sys.modules)]
    return {
        "command": " ".join(["mlx-md", *map(shell_word, COMMAND_LINE.get())]),
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "device": device_name(),
        "versions": {"python": platform.python_version()} | {n: version(n) for n in packages},
    }


def with_record(start: Input, source: InputOptions, opened: Mapping[str, PathLike]) -> Input:
    """With the records of what `source` comes from, and then that of this command."""
    origin, system = start.origin, start.origin.thawed(start.system)
    opened = {**opened, **({str(source.mdp): source.mdp} if source.mdp else {})}
    masses = hydrogen_masses(system)
    record = command_record() | {
        "inputs": [_describe_file(name, path) for name, path in opened.items()],
        "force_field": origin.force_field or None,
        "atoms": system.atoms,
        "hydrogen_mass_amu": masses[0] if len(masses) == 1 else masses or None,
        "net_charge_e": net_charge(system),
    }
    earlier: list[Record] = json.loads(origin.history)
    if origin.changes and not earlier:
        record["changes"] = [f"{heading}: {text}" for heading, text in origin.changes]
    for path in filter(None, (source.topology, source.coordinates)):
        if place := run_folder_of(path):
            theirs = read_records(RunFolder(place).provenance) or []
            earlier = [each for each in earlier if each not in theirs] + theirs
    return replace(start, origin=replace(origin, history=json.dumps([*earlier, record])))


def _describe_file(name: str, path: PathLike) -> Record:
    with open(path, "rb") as stream:
        checksum = hashlib.file_digest(stream, "sha256").hexdigest()
    return {"path": name, "bytes": Path(path).stat().st_size, "sha256": checksum}

"""The JSON files that speak for all replicas: the common checkpoint and the completion record."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..files.reading import blame, read_text
from ..files.writing import whole_file
from ..sampling.exchange import Ladder
from .folder import RunFolder
from .settings import RunSettings

VERSION = 1
_CHECKPOINT = "mlx-md common checkpoint"


def write_checkpoint(folder: RunFolder, content: dict[str, Any]) -> None:
    """Only after every replica has written its own checkpoint of that step."""
    with folder.writing() as here:
        if here.common_checkpoint.exists():
            here.common_checkpoint.replace(here.previous_common_checkpoint)
        _write(here.common_checkpoint, _CHECKPOINT, content)


def read_checkpoint(folder: RunFolder, settings: RunSettings) -> dict[str, Any] | None:
    for file in (folder.common_checkpoint, folder.previous_common_checkpoint):
        if file.exists():
            with blame(file, "the common checkpoint of replicas"):
                record = json.loads(read_text(file))
                if (record["format"], record["version"]) != (_CHECKPOINT, VERSION):
                    raise ValueError(f"this mlx-md reads version {VERSION} of '{_CHECKPOINT}'")
                _check(record, settings)
                return {name: record[name] for name in ("step", "ladder", "mark")}
    return None


def _check(record: dict[str, Any], settings: RunSettings) -> None:
    start = asdict(Ladder.start(settings.replicas))
    ladder, mark = record["ladder"], record["mark"] or []
    counts = [record["step"], *mark, *(count for name in start for count in ladder[name])]
    if not (
        all(type(count) is int and count >= 0 for count in counts)
        and {name: len(ladder[name]) for name in ladder} == {n: len(v) for n, v in start.items()}
        and sorted(ladder["states"]) == start["states"]
        and len(mark) == (2 if settings.exchange_every else 0)
    ):
        raise ValueError(f"it is damaged, or not that of these {settings.replicas} replicas")


def write_completion(folder: RunFolder, content: dict[str, Any]) -> None:
    """Only after every replica has written its final state."""
    with folder.writing() as here:
        _write(here.completion, "mlx-md completion", content)


def _write(path: Path, kind: str, content: dict[str, Any]) -> None:
    with whole_file(path, replace=True) as stream:
        record = {"format": kind, "version": VERSION, **content}
        stream.write(json.dumps(record, indent=1).encode() + b"\n")

"""The JSON files that speak for all replicas: the common checkpoint and the completion record."""

import json
from pathlib import Path
from typing import Any

from ..files.reading import blame, read_text
from ..files.writing import whole_file
from ..runs import RunFolder

VERSION = 1
_CHECKPOINT = "mlx-md common checkpoint"


def write_checkpoint(folder: RunFolder, content: dict[str, Any]) -> None:
    """Only after every replica has written its own checkpoint of that step."""
    if folder.common_checkpoint.exists():
        folder.common_checkpoint.replace(folder.previous_common_checkpoint)
    _write(folder.common_checkpoint, _CHECKPOINT, content)


def read_checkpoint(folder: RunFolder) -> dict[str, Any] | None:
    for file in (folder.common_checkpoint, folder.previous_common_checkpoint):
        if file.exists():
            with blame(file, "the common checkpoint of replicas"):
                record = json.loads(read_text(file))
                if (record["format"], record["version"]) != (_CHECKPOINT, VERSION):
                    raise ValueError(f"this mlx-md reads version {VERSION} of '{_CHECKPOINT}'")
                return {name: record[name] for name in ("step", "ladder", "mark")}
    return None


def write_completion(folder: RunFolder, content: dict[str, Any]) -> None:
    """Only after every replica has written its final state."""
    _write(folder.completion, "mlx-md completion", content)


def _write(path: Path, kind: str, content: dict[str, Any]) -> None:
    with whole_file(path, replace=True) as stream:
        record = {"format": kind, "version": VERSION, **content}
        stream.write(json.dumps(record, indent=1).encode() + b"\n")

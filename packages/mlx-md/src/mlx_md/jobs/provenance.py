"""provenance.json: a record of each command that has led to a run, the earliest first."""

import json
import warnings
from pathlib import Path
from typing import Any

from ..files.reading import FileError, blame, read_text
from ..files.writing import whole_file

Record = dict[str, Any]

FORMAT, VERSION = "mlx-md provenance", 1


def read_records(path: Path) -> list[Record] | None:
    """Older runs have none. A damaged file gives a warning and None, as it stops no run."""
    if not path.exists():
        return []
    try:
        text = read_text(path)
        with blame(path, "a record of commands"):
            return [dict(record) for record in json.loads(text)["commands"]]
    except FileError as error:
        warnings.warn(str(error), stacklevel=2)
        return None


def write_records(path: Path, records: list[Record]) -> None:
    document = {"format": FORMAT, "version": VERSION, "commands": records}
    with whole_file(path, replace=True) as stream:
        stream.write(json.dumps(document, indent=1).encode() + b"\n")

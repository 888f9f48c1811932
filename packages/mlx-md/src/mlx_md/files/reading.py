"""What all readers share: text, and errors that name the file."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..model.arrays import Floats
from ..model.text import printable
from ..model.topology import Names

PathLike = str | os.PathLike[str]

# Those that are not white space. OpenMM quotes names in its errors and warnings as it finds them.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f]")


class FileError(ValueError):
    """A fault whose message starts with the file that has it."""

    def __init__(self, path: PathLike, cause: str) -> None:
        super().__init__(printable(f"{os.fspath(path)}: {cause}"))
        self.path, self.cause = path, cause


@dataclass(frozen=True)
class Coordinates:
    """The content of a coordinate file, in nm and ps."""

    positions: Floats  # (atoms, 3)
    velocities: Floats | None = None
    box: Floats | None = None  # (3, 3) row vectors
    atom_names: Names | None = None
    masses: Floats | None = None  # (atoms,) of the run that they come from, if that is known


@contextmanager
def blame(path: PathLike, kind: str = "") -> Iterator[None]:
    """Turn whatever goes wrong into a FileError: OpenMM's readers raise every type there is."""
    try:
        yield
    except (FileError, MemoryError):
        raise
    except ModuleNotFoundError as error:
        if error.name != "openmm":
            raise
        raise FileError(path, "reading it needs OpenMM: pip install openmm") from error
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error
    except Exception as error:
        cause = " ".join(str(error).split())
        if isinstance(error, LookupError | AttributeError | NameError | AssertionError):
            cause = f"it is cut off or malformed ({type(error).__name__}: {cause})"
        _make_printable(error)
        raise FileError(path, f"cannot be read as {kind}: {cause}" if kind else cause) from error


def _make_printable(error: BaseException | None) -> None:
    """A traceback also shows the errors that led to the last one."""
    while error:
        error.args = tuple(printable(a) if isinstance(a, str) else a for a in error.args)
        error = error.__cause__ or error.__context__


def read_text(path: PathLike, limit: int = -1) -> str:
    """With U+FFFD for control characters, and for bytes that are not UTF-8.

    They occur in titles and comments. In a number they still fail.
    """
    with blame(path), open(path, encoding="utf-8-sig", errors="replace") as stream:
        return _CONTROL_CHARACTERS.sub("\ufffd", stream.read(limit))


@contextmanager
def plain_copy(text: str, original: PathLike) -> Iterator[str]:
    """The path of an ASCII file with `text`, for readers that open files in the locale's way."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, Path(original).name)
        copy.write_text(text, encoding="ascii", errors="replace")
        try:
            yield str(copy)
        except Exception as error:
            error.args = tuple(
                a.replace(str(copy), copy.name) if isinstance(a, str) else a for a in error.args
            )
            raise


def columns(lines: Sequence[str], start: int, width: int) -> Floats:
    """Three numbers from fixed columns of each line, where a line is an atom."""
    rows = []
    for atom, line in enumerate(lines, 1):
        cells = [line[start + n * width : start + (n + 1) * width] for n in range(3)]
        if len(cells[2]) < width:
            raise ValueError(f"the line of atom {atom} is cut off: {line.strip()!r}")
        try:
            rows.append([float(cell) for cell in cells])
        except ValueError:
            cause = "has asterisks for a number" if "*" in "".join(cells) else "is malformed"
            raise ValueError(f"the line of atom {atom} {cause}: {line.strip()!r}") from None
    return np.reshape(rows, (-1, 3))


def in_md_units(quantity: Any) -> Floats:
    """OpenMM's list of vectors with a unit, as an array in nm and ps."""
    from openmm import unit

    scale = (1 * quantity.unit).value_in_unit_system(unit.md_unit_system)
    return np.array(quantity.value_in_unit(quantity.unit), np.float64) * float(scale)

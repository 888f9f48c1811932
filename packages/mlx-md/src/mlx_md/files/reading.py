"""What all readers share: text, numbers, and errors that name the file and the line."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from ..model.arrays import Floats
from ..model.text import printable
from ..model.topology import Names, Topology

PathLike = str | os.PathLike[str]

# Those that are not white space. OpenMM quotes names in its errors and warnings as it finds them.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f]")
_GZIP = b"\x1f\x8b"
# A gzip file may unpack to this many times its size, or to this many bytes. The most repetitive
# input, the System XML of a box of water, shrinks about fortyfold.
GREATEST_COMPRESSION, _ALWAYS_UNPACKED = 200, 1 << 26
LARGEST_NUMBER = 1e20  # in a file; its twelfth power is still finite
_LONGEST_QUOTE = 80  # characters of a file that a message shows
# Of each `noting_inputs` that is in force.
_NOTED: ContextVar[tuple[dict[str, PathLike], ...]] = ContextVar("noted", default=())


class FileError(ValueError):
    """A fault whose message starts with the file that has it, and the line if that is known."""

    def __init__(self, path: PathLike, cause: str, line: int | None = None) -> None:
        place = os.fspath(path) if line is None else f"{os.fspath(path)}, line {line}"
        super().__init__(printable(f"{place}: {cause}"))
        self.path, self.cause, self.line = path, cause, line


class LineError(ValueError):
    """A fault in a line, counting from 1, to which an enclosing `blame` adds the file."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line, self.cause = line, cause


def quoted(text: str) -> str:
    """A line or a word of a file, for a message."""
    text = text.strip()
    return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}...")


@dataclass(frozen=True)
class Coordinates:
    """The content of a coordinate file, in nm and ps."""

    positions: Floats  # (atoms, 3)
    velocities: Floats | None = None
    box: Floats | None = None  # (3, 3) row vectors
    atom_names: Names | None = None
    masses: Floats | None = None  # (atoms,) of the run that they come from, if that is known
    topology: Topology | None = None  # of that run
    parameters: Mapping[str, float] | None = None  # the global ones of an OpenMM State


@contextmanager
def blame(path: PathLike, kind: str = "") -> Iterator[None]:
    """Turn whatever goes wrong into a FileError: OpenMM's readers raise every type there is."""
    try:
        yield
    except (FileError, MemoryError):
        raise
    except LineError as error:
        raise FileError(path, error.cause, error.line) from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise FileError(path, f"it is cut off or damaged ({error})") from error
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


class _Unpacked(io.RawIOBase):
    """The content of a gzip file, which ends in an error if it is far too large to be input."""

    def __init__(self, packed: IO[bytes]) -> None:
        self._stream = gzip.GzipFile(fileobj=packed)
        size = os.fstat(packed.fileno()).st_size
        self._limit = max(GREATEST_COMPRESSION * size, _ALWAYS_UNPACKED)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._stream.tell() > self._limit:
            raise OSError(
                f"it unpacks to over {GREATEST_COMPRESSION} times its size; if it really is an "
                "input file, unpack it first"
            )
        return self._stream.readinto(buffer)


@contextmanager
def noting_inputs() -> Iterator[dict[str, PathLike]]:
    """Gives each file that is read meanwhile, includes too, by the name that it was asked for."""
    noted: dict[str, PathLike] = {}
    token = _NOTED.set((*_NOTED.get(), noted))
    try:
        yield noted
    finally:
        _NOTED.reset(token)


def note_input(path: PathLike, name: str) -> None:
    for noted in _NOTED.get():
        noted[name] = path


@contextmanager
def open_input(path: PathLike, seekable: bool = False) -> Iterator[IO[bytes]]:
    """The bytes of a file, unpacked if it is gzip: as they are read, or at once if `seekable`."""
    with open(path, "rb") as stream:
        note_input(path, os.fspath(path))
        if not stream.peek(len(_GZIP)).startswith(_GZIP):
            yield stream
            return
        unpacked = io.BufferedReader(_Unpacked(stream))
        yield io.BytesIO(unpacked.read()) if seekable else unpacked


def read_text(path: PathLike, limit: int = -1) -> str:
    """Up to `limit` characters of a text file, which may be gzip. Lines end in a bare newline.

    Control characters, and bytes that are not UTF-8, become U+FFFD. They occur in titles and
    comments. In a number they still fail.
    """
    with (
        blame(path),
        open_input(path) as stream,
        io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace") as text,
    ):
        return _CONTROL_CHARACTERS.sub("\ufffd", text.read(limit))


def columns(
    lines: Sequence[str], start: int, width: int, line_numbers: Sequence[int] | None = None
) -> Floats:
    """(atoms, 3) three finite numbers from fixed columns of each line, where a line is an atom.

    Args:
        lines: One for each atom.
        start: The column of the first number, counting from 0.
        width: Of each number.
        line_numbers: Where the lines are in their file, such as a range, for a `LineError`.
    """
    second, third, end = start + width, start + 2 * width, start + 3 * width
    values: list[float] = []
    cause = ""
    for line in lines:
        if len(line) < end:
            cause = "is cut off"
            break
        try:
            values += float(line[start:second]), float(line[second:third]), float(line[third:end])
        except ValueError:
            cause = "has asterisks for a number" if "*" in line[start:end] else "is malformed"
            break
    table = np.array(values, np.float64).reshape(-1, 3)
    atom, finite = len(table), (abs(table) < LARGEST_NUMBER).all(axis=1)
    if not finite.all():
        atom, cause = int(finite.argmin()), "has a number that is not finite, or far too large"
    if cause:
        cause = f"the line of atom {atom + 1} {cause}: {quoted(lines[atom])}"
        raise ValueError(cause) if line_numbers is None else LineError(line_numbers[atom], cause)
    return table

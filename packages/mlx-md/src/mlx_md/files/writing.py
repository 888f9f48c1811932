"""The two ways a file is written: whole and atomically, or growing record by record."""

import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from .reading import PathLike

_BLOCK = 1 << 22


@contextmanager
def whole_file(path: PathLike, *, replace: bool = False) -> Iterator[BinaryIO]:
    """A stream whose content appears at `path`, complete and on disk, or not at all."""
    path = Path(path)
    if not replace and os.path.lexists(path):
        raise _exists(path)
    draft = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with _create(draft, shown=path) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if not replace:
            # Claims the name against other writers. A hard link would too, but not on exFAT or SMB.
            _create(path, shown=path).close()
        os.replace(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        if os.path.lexists(draft):
            draft.unlink()
    with suppress(OSError):  # some network file systems cannot sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class Mark(NamedTuple):
    """How far a growing file had got: its size, and the CRC-32 of its content."""

    size: int
    checksum: int


class GrowingFile:
    """A new file, or with `resume` an old one cut back to that mark.

    The first `header` bytes may be rewritten, and are left out of the checksum.
    """

    def __init__(self, path: PathLike, resume: Mark | None = None, header: int = 0) -> None:
        self.path = Path(path)
        self._header = header
        self._size = self._checksum = 0
        if resume is None:
            _create(self.path, shown=self.path).close()
        else:
            check_mark(self.path, Mark(*resume), header)
            self._size, self._checksum = resume
        # Unbuffered, so that a failed write leaves nothing behind to be written later.
        self._stream = open(self.path, "r+b", buffering=0)  # noqa: SIM115
        if resume is not None:
            self._stream.truncate(self._size)

    def mark(self) -> Mark:
        """Force what was written onto the disk, and return the point to resume from."""
        os.fsync(self._stream.fileno())
        return Mark(self._size, self._checksum)

    def close(self) -> None:
        self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _append(self, record: bytes) -> None:
        rest = memoryview(record)
        self._stream.seek(self._size)
        try:
            while rest:
                rest = rest[self._stream.write(rest) :]
        except OSError as error:
            self._stream.truncate(self._size)
            raise OSError(error.errno, error.strerror, str(self.path)) from error
        self._checksum = zlib.crc32(record[max(self._header - self._size, 0) :], self._checksum)
        self._size += len(record)


def check_mark(path: Path, mark: Mark, header: int = 0) -> None:
    """Refuse a file that does not start with what it held at `mark`."""
    if not path.is_file():
        raise ValueError(f"{path}: cannot be continued, as it is missing")
    checksum = 0
    with open(path, "rb") as stream:
        stream.read(min(header, mark.size))
        while block := stream.read(min(_BLOCK, mark.size - stream.tell())):
            checksum = zlib.crc32(block, checksum)
        if (stream.tell(), checksum) != mark:
            raise ValueError(
                f"{path}: cannot be continued, as it was shortened, changed or replaced"
            )


def _create(path: Path, shown: Path) -> BinaryIO:
    try:
        return open(path, "xb")
    except FileExistsError:
        raise _exists(shown) from None
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise ValueError(f"{shown}: cannot be written: {error.strerror}") from error


def _exists(path: Path) -> ValueError:
    return ValueError(f"{path}: exists already, and is never overwritten; choose another name")

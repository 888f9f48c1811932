"""The two ways a file is written: whole and atomically, or growing record by record."""

import errno
import fcntl
import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from .reading import FileError, PathLike

_BLOCK = 1 << 22
_UNSUPPORTED = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY)


def flush_to_disk(descriptor: int) -> None:
    """On macOS, fsync leaves the data in the drive's cache, which a power cut empties."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED:  # as it is on some network file systems
                raise
    os.fsync(descriptor)


def flush_folder(path: PathLike) -> None:
    """Force the names in a folder onto the disk, after a file was made or renamed there."""
    with suppress(OSError):  # some network file systems cannot sync a folder
        folder = os.open(path, os.O_RDONLY)
        try:
            flush_to_disk(folder)
        finally:
            os.close(folder)


def check_new_file(path: Path) -> None:
    """Before slow work whose result would go there."""
    if os.path.lexists(path):
        raise _exists(path)
    if not path.parent.is_dir():
        raise FileError(path, f"cannot be written: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise FileError(path, "cannot be written: its folder is read-only")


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
            flush_to_disk(stream.fileno())
        if not replace:
            # Claims the name against other writers. A hard link would too, but not on exFAT or SMB.
            _create(path, shown=path).close()
        os.replace(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        if os.path.lexists(draft):
            draft.unlink()
    flush_folder(path.parent)


class Mark(NamedTuple):
    """How far a log or trajectory had got. Its writer's `mark` gives one, and `resume` takes it.

    Attributes:
        size: In bytes.
        checksum: The CRC-32 of the content so far, less any header that is rewritten.
    """

    size: int
    checksum: int


class ChangedByOthers(FileError):
    """Something else has written to a growing file, or cut it."""


class GrowingFile:
    """A new file, or with `resume` an old one cut back to that mark.

    The first `header` bytes may be rewritten, and are left out of the checksum.
    """

    def __init__(self, path: PathLike, resume: Mark | None = None, header: int = 0) -> None:
        self.path = Path(path)
        self._header = header
        self._size = self._checksum = 0
        self.changed = False  # whether a write has found it cut or added to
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
        """Force what was written onto the disk.

        Returns:
            The point to resume from.
        """
        flush_to_disk(self.fileno())
        return Mark(self._size, self._checksum)

    def fileno(self) -> int:
        return self._stream.fileno()

    def is_intact(self) -> bool:
        """Read the file through, to see whether it holds what was written and no more."""
        mark = Mark(self._size, self._checksum)
        return self._has_own_size() and _starts_with(self._stream, mark, self._header)

    def close(self) -> None:
        """Close the file, which has every record already."""
        self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _append(self, record: bytes) -> None:
        self.changed |= not self._has_own_size()
        if not self.changed:
            self._write_at_end(record)
        # A record that was left out counts too, so that no later mark fits the file without it.
        self._checksum = zlib.crc32(record[max(self._header - self._size, 0) :], self._checksum)
        self._size += len(record)
        if self.changed:
            raise ChangedByOthers(self.path, "something else has changed it since it was opened")

    def _has_own_size(self) -> bool:
        return os.fstat(self.fileno()).st_size == self._size

    def _write_at_end(self, record: bytes) -> None:
        rest = memoryview(record)
        self._stream.seek(self._size)
        try:
            while rest:
                rest = rest[self._stream.write(rest) :]
        except OSError as error:
            self._stream.truncate(self._size)
            raise OSError(error.errno, error.strerror, str(self.path)) from error


def check_mark(path: Path, mark: Mark, header: int = 0) -> None:
    """Refuse a file that cannot be written, or does not start with what it held at `mark`."""
    if not path.is_file():
        raise FileError(path, "cannot be continued, as it is missing")
    with open(path, "r+b") as stream:
        if not _starts_with(stream, mark, header):
            raise FileError(path, "cannot be continued, as it was shortened, changed or replaced")


def _starts_with(stream: BinaryIO, mark: Mark, header: int) -> bool:
    checksum = 0
    stream.seek(0)
    stream.read(min(header, mark.size))
    while block := stream.read(min(_BLOCK, mark.size - stream.tell())):
        checksum = zlib.crc32(block, checksum)
    return (stream.tell(), checksum) == mark


def _create(path: Path, shown: Path) -> BinaryIO:
    try:
        return open(path, "xb")
    except FileExistsError:
        raise _exists(shown) from None
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise FileError(shown, f"cannot be written: {error.strerror}") from error


def _exists(path: Path) -> FileError:
    return FileError(path, "exists already, and is never overwritten; choose another name")

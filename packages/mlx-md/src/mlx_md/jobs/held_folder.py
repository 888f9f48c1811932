"""An open folder. Its name may come to mean another one, so files are written through this."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..files.reading import FileError
from ..model.text import printable

LOCK_NAME = ".mlx-md.lock"
_SEARCH_ONLY = getattr(os, "O_PATH", os.O_RDONLY)  # Linux opens an unreadable folder with this


class Displaced(RuntimeError):
    """A run's folder, or a file in it, is no longer the one that the run opened."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class HeldFolder:
    """With `lock`, no other process can lock it until `close`, or the end of this process."""

    def __init__(self, path: Path, lock: bool) -> None:
        self.path, self._absolute = path, path.absolute()
        self._folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self._lock: int | None = None
        self.keep_lock_file = True  # false while it is this process's only trace
        try:
            if lock:
                self._take_lock()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Make it the working directory, where a bare name is a file of this folder and no other.

        That holds for every writer that takes a path, wherever the folder is by now. Errors get the
        folder's name back.
        """
        home = None
        with suppress(PermissionError):  # then no relative path leads anywhere from there
            home = os.open(".", _SEARCH_ONLY)
        try:
            os.fchdir(self._folder)
            yield
        except FileError as error:
            raise type(error)(self.path / error.path, error.cause) from error
        except OSError as error:
            error.filename = str(self.path / (error.filename or ""))
            raise
        finally:
            if home is not None:
                os.fchdir(home)
                os.close(home)

    def whereabouts(self) -> Path | None:
        """The folder's present path, or None if it was deleted."""
        for path in (self.path, self._absolute):
            if self._is(path, self._folder):
                return path
        with suppress(OSError), self.entered():
            return Path.cwd() if self._is(Path.cwd(), self._folder) else None
        return None

    def check(self) -> None:
        """Raise Displaced unless the folder and its lock are in their places."""
        if (found := self.whereabouts()) not in (self.path, self._absolute):
            fate = f"moved to {found}" if found else "deleted"
            raise Displaced(f"{self.path}: the folder was {fate} during the run")
        if self._lock is not None:
            self.check_file(LOCK_NAME, self._lock)

    def check_file(self, name: str, descriptor: int | None = None) -> None:
        """Raise Displaced unless the folder has this file, and it is the open one if given."""
        if not self._has(name):
            raise Displaced(f"{self.path / name}: it was moved or deleted during the run")
        if descriptor is not None and not self._is(name, descriptor, self._folder):
            raise Displaced(f"{self.path / name}: it was replaced during the run")

    @property
    def taken_over(self) -> bool:
        """Whether another lock file has appeared, so that another process may be writing here."""
        if self._lock is None or not self._has(LOCK_NAME):
            return False
        return not self._is(LOCK_NAME, self._lock, self._folder)

    def close(self) -> None:
        if self._lock is not None:
            if not self.keep_lock_file and not self.taken_over:
                with suppress(OSError):
                    os.unlink(LOCK_NAME, dir_fd=self._folder)
            os.close(self._lock)
        os.close(self._folder)

    def _take_lock(self) -> None:
        """Of the folder, as the file can be deleted; and of the file, as NFS locks no folder."""
        if not os.access(self.path, os.W_OK):
            raise FileError(self.path, "the folder is read-only")
        try:
            try:
                fcntl.flock(self._folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if isinstance(error, BlockingIOError):
                    raise
            with self.entered():
                existed = os.path.exists(LOCK_NAME)
                self._lock = os.open(LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o666)
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.keep_lock_file = existed
        except BlockingIOError:
            raise FileError(self.path, "another process is running in this folder") from None

    def _has(self, name: str) -> bool:
        return os.access(name, os.F_OK, dir_fd=self._folder)

    @staticmethod
    def _is(path: Path | str, descriptor: int, within: int | None = None) -> bool:
        try:
            return os.path.samestat(os.stat(path, dir_fd=within), os.fstat(descriptor))
        except OSError:
            return False

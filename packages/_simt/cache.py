"""Compiled kernels on disk: private to the user, and safe when processes start together.

Loading a damaged library can end the process or give wrong forces. So each file has a checksum
beside it, and is built again unless the two agree.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .source import BuildError


def cached(name: str, key: str, build: Callable[[Path], object]) -> Path:
    """The file that `build` makes. `key` is everything that its content depends on."""
    path = _folder() / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
    record = path.with_name(f"{path.name}.sha256")
    with suppress(OSError):
        if path.is_file() and record.is_file() and record.read_bytes() == _checksum(path, key):
            return path
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            made, checksum = Path(scratch, "kernel"), Path(scratch, "checksum")
            build(made)
            checksum.write_bytes(_checksum(made, key))
            _replace(path, made)
            _replace(record, checksum)
    except OSError as error:
        raise _no_cache(error) from error
    return path


def _checksum(path: Path, key: str) -> bytes:
    return hashlib.sha256(key.encode() + path.read_bytes()).hexdigest().encode()


def _replace(old: Path, new: Path) -> None:
    # Only a folder can be renamed onto a folder, so this leaves another process's new file alone.
    with tempfile.TemporaryDirectory(dir=old.parent) as discarded, suppress(OSError):
        old.replace(discarded)
    new.replace(old)


def _no_cache(error: OSError) -> BuildError:
    return BuildError(f"no kernel cache ({error}); set XDG_CACHE_HOME to a folder of yours")


def _folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mlx-md"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise _no_cache(error) from error
    status = folder.stat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise BuildError(f"other users can write to the kernel cache {folder}, so it is not used")
    return folder

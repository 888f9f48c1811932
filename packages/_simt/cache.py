"""Compiled kernels on disk: private to the user, and safe when processes start together."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from .source import BuildError


def cached(name: str, key: str, build: Callable[[Path], object]) -> Path:
    """The file that `build` makes. `key` is everything that its content depends on."""
    path = _folder() / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            made = Path(scratch, "kernel")
            build(made)
            with made.open("rb") as file:
                os.fsync(file.fileno())
            made.replace(path)
    return path


def _folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mlx-md"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise BuildError(
            f"no kernel cache ({error}); set XDG_CACHE_HOME to a folder of yours"
        ) from error
    status = folder.stat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise BuildError(f"other users can write to the kernel cache {folder}, so it is not used")
    return folder

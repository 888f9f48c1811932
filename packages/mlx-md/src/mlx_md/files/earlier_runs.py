"""A run as the input of another: its folder, or a state or checkpoint in it."""

from contextlib import suppress
from pathlib import Path

from .checkpoint import Particles, read_particles
from .formats import Format, identify
from .prepared import Input, read_prepared
from .reading import FileError, PathLike, blame
from .run_files import SYSTEM_NAME, run_folder_of


def system_and_coordinates(
    path: Path, coordinates: PathLike | None
) -> tuple[Path, PathLike | None]:
    """The file with the topology and that with the positions, where `path` may stand for both."""
    if path.is_dir():
        if not (path / SYSTEM_NAME).exists():
            raise FileError(path, f"the folder has no {SYSTEM_NAME}, so it holds no run")
        return path / SYSTEM_NAME, coordinates or path
    if coordinates is None and (kind := identify(path)) in (Format.STATE, Format.CHECKPOINT):
        if input_beside(path, kind) is None:
            cause = f"this is {kind}, and the {SYSTEM_NAME} of its run is not beside it"
            raise FileError(path, f"{cause}, or is damaged; give the topology first")
        return (run_folder_of(path) or path.parent) / SYSTEM_NAME, path
    return path, coordinates


def input_beside(path: Path, kind: Format) -> Input | None:
    """That of the run which wrote this state or checkpoint."""
    folder = run_folder_of(path)
    particles = read_checkpoint(path) if kind is Format.CHECKPOINT else None
    if folder is not None or particles is not None:
        with suppress(FileError):
            start = read_prepared((folder or path.parent) / SYSTEM_NAME)
            return start if particles is None or particles.fits(start.system) else None
    return None


def read_checkpoint(path: Path) -> Particles:
    with blame(path, Format.CHECKPOINT):
        return read_particles(path)

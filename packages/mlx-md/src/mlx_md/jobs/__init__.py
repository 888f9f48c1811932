"""Runs that live in a folder, and can be stopped, killed and resumed. See docs/cli.md.

A `Run` is one simulation with its folder. A `Job` is what a command starts: runs that advance
together. `drive` takes any job to its end.
"""

from collections.abc import Callable

from ..files.reading import FileError, PathLike
from .driver import Stop, drive
from .folder import RunFolder
from .job import Job, Start
from .replica_job import ReplicaJob
from .run import Run, Say
from .settings import RunSettings

__all__ = [
    "Job",
    "Run",
    "RunFolder",
    "RunSettings",
    "Start",
    "Stop",
    "create_job",
    "drive",
    "job_settings",
    "open_job",
]


def create_job(path: PathLike, read: Callable[[], Start], replicas: bool, say: Say) -> Job:
    """A job for a new folder. `read` is called once that is known to be free, by one rank."""
    return (ReplicaJob if replicas else Job).create(path, read, say)


def job_settings(folder: RunFolder) -> RunSettings:
    """Refuses the folder of one replica, which is only part of a job."""
    settings = folder.read_settings()
    if settings.replica is not None:
        cause = "it is one of several replicas; resume the folder that holds them"
        raise FileError(folder.path, cause)
    return settings


def open_job(folder: RunFolder, steps: int | None, say: Say) -> Job:
    """The job in `folder`, at its last checkpoint. `steps` is a new length for it."""
    return (ReplicaJob if job_settings(folder).replicas else Job).open(folder.path, steps, say)

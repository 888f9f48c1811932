"""The files of a run, and the lock that gives them one writer."""

import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path

from ..files.log import LOG_NAME
from ..files.prepared import SYSTEM_NAME, Input, write_prepared
from ..files.reading import FileError, PathLike, blame, read_text
from ..files.state import STATE_NAME, read_state, write_state
from ..files.writing import whole_file
from ..selection import select
from ..system import Floats
from .settings import RunSettings

_DRAFTS = ".*.partial"  # what a kill leaves of a file that was being written whole


class RunFolder:
    """It holds a run once it has run.json, and a finished one while it has state.xml."""

    def __init__(self, path: PathLike) -> None:
        self.path = path = Path(path)
        self.settings = path / "run.json"
        self.system = path / SYSTEM_NAME
        self.reference = path / "restraint-reference.xml"
        self.header = path / "header.txt"
        self.topology = path / "topology.pdb"
        self.log = path / LOG_NAME
        self.checkpoint = path / "checkpoint.mlxmd"
        self.previous_checkpoint = path / "checkpoint.mlxmd.previous"
        self.state = path / STATE_NAME
        self.stopped_state = path / "stopped.xml"
        # Only the folder of many replicas has these, and it has no outputs of its own.
        self.exchanges = path / "exchange.csv"
        self.common_checkpoint = path / "checkpoint.json"
        self.previous_common_checkpoint = path / "checkpoint.json.previous"
        self.completion = path / "completed.json"
        self._lock_file = path / ".mlx-md.lock"
        self._lock: int | None = None
        self._made: list[Path] = []

    def trajectory(self, settings: RunSettings) -> Path:
        return self.path / f"trajectory.{settings.trajectory_format}"

    def replica(self, index: int) -> Path:
        return self.path / f"replica-{index:03}"

    def check_single(self) -> None:
        """Before a folder is read as that of one run."""
        if self.settings.is_file() and self.replica(0).is_dir():
            raise FileError(self.path, f"it holds replicas; name one, such as {self.replica(0)}")

    def read_settings(self) -> RunSettings:
        if not self.settings.exists():
            cause = f"it has no {self.settings.name}" if self.path.is_dir() else "no such folder"
            raise FileError(self.path, f"there is no run here ({cause}); 'mlx-md run' starts one")
        with blame(self.settings, "the settings of a run"):
            return RunSettings.from_json(read_text(self.settings))

    def write_settings(self, settings: RunSettings) -> None:
        with whole_file(self.settings, replace=True) as stream:
            stream.write(settings.to_json().encode())

    def check_unused(self) -> None:
        if self.settings.exists():
            raise FileError(
                self.path,
                "it holds a run already, which is never overwritten; continue that with "
                "'mlx-md resume', or choose another folder",
            )
        if not os.path.lexists(self.path):
            return
        if not self.path.is_dir():
            raise FileError(self.path, "it exists already, and is not a folder")
        # A run that was killed before it had its settings leaves no more than these.
        remains = (self.system, self.reference) if self._lock_file.exists() else ()
        if any(p not in remains and not p.name.startswith(".") for p in self.path.iterdir()):
            raise FileError(self.path, "the folder is not empty; choose a new one")

    def claim(self) -> None:
        """Make the folder, or take over an empty one, and lock it."""
        self.check_unused()
        made = [p for p in (self.path, *self.path.parents) if not p.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        self.lock()
        try:
            self.check_unused()  # another process may have been quicker
        except ValueError:
            self.unlock()
            raise
        self._made = made
        self.system.unlink(missing_ok=True)
        self.reference.unlink(missing_ok=True)

    def fill(self, start: Input, settings: RunSettings, reference: Floats | None) -> None:
        """Write all that the run starts from."""
        for selection in filter(None, (settings.restrain, settings.save)):
            select(start.system.topology, selection)
        write_prepared(self.system, start)
        if reference is not None:
            write_state(self.reference, reference, None, start.system.box)
        self.write_settings(settings)

    def read_reference(self) -> Floats | None:
        return read_state(self.reference).positions if self.reference.exists() else None

    def discard(self, settings: RunSettings) -> None:
        """Undo `claim` and all since, for a run that could not start."""
        outputs = [self.log, self.trajectory(settings), self.topology, self.header, self.checkpoint]
        for index in range(settings.replicas if settings.replica is None else 0):
            shutil.rmtree(self.replica(index), ignore_errors=True)
        outputs += self.exchanges, self.common_checkpoint
        for file in (*outputs, self.settings, self.system, self.reference, self._lock_file):
            file.unlink(missing_ok=True)
        self.unlock()
        with suppress(OSError):  # something else has been put there
            for folder in self._made:
                folder.rmdir()

    def lock(self) -> None:
        """The system releases this lock when the process ends, however that happens."""
        descriptor = os.open(self._lock_file, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise FileError(self.path, "another process is running in this folder") from None
        self._lock = descriptor
        for draft in self.path.glob(_DRAFTS):
            draft.unlink()

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

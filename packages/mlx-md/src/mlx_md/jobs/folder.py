"""The files of a run, and the lock that gives them one writer."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..files import run_files
from ..files.log import LOG_NAME
from ..files.prepared import Input, write_prepared
from ..files.reading import FileError, PathLike, blame, read_text
from ..files.state import read_state, write_state
from ..files.writing import flush_folder, whole_file
from ..model.arrays import Floats
from .held_folder import LOCK_NAME, Displaced, HeldFolder
from .provenance import Record, read_records, write_records
from .settings import RunSettings

_DRAFTS = ".*.partial"  # what a kill leaves of a file that was being written whole


class RunFolder:
    """It holds a run once it has run.json, and a finished one while it has state.xml.

    The paths here are for reading and for messages. Files are written within `writing`.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = path = Path(path)
        self.settings = path / run_files.SETTINGS_NAME
        self.system = path / run_files.SYSTEM_NAME
        self.reference = path / "restraint-reference.xml"
        self.header = path / "header.txt"
        self.provenance = path / "provenance.json"
        self.topology = path / run_files.TOPOLOGY_NAME
        self.log = path / LOG_NAME
        self.checkpoint = path / run_files.CHECKPOINT_NAME
        self.previous_checkpoint = path / run_files.PREVIOUS_CHECKPOINT_NAME
        self.state = path / run_files.STATE_NAME
        self.stopped_state = path / run_files.STOPPED_STATE_NAME
        # Only the folder of many replicas has these, and it has no outputs of its own.
        self.exchanges = path / "exchange.csv"
        self.samples = path / "samples.csv"
        self.common_checkpoint = path / run_files.COMMON_CHECKPOINT_NAME
        self.previous_common_checkpoint = path / f"{run_files.COMMON_CHECKPOINT_NAME}.previous"
        self.completion = path / "completed.json"
        self._held: HeldFolder | None = None
        self._made: list[Path] = []
        self._needed: list[str] = []

    def trajectory(self, settings: RunSettings) -> Path:
        return self.path / f"trajectory.{settings.trajectory_format}"

    def replica(self, index: int) -> Path:
        return self.path / f"replica-{index:03}"

    def checkpoints(self) -> list[Path]:
        """Those that exist, the latest first."""
        return [file for file in (self.checkpoint, self.previous_checkpoint) if file.exists()]

    # Reading

    def has_checkpoint(self) -> bool:
        """Of a plain run, or of all replicas."""
        return bool(self.checkpoints()) or self.common_checkpoint.exists()

    def is_finished(self, settings: RunSettings) -> bool:
        return (self.completion if settings.replicas else self.state).exists()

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

    def read_reference(self) -> Floats | None:
        return read_state(self.reference).positions if self.reference.exists() else None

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
        first = self.system, self.reference, self.provenance
        remains = first if (self.path / LOCK_NAME).exists() else ()
        if any(p not in remains and not p.name.startswith(".") for p in self.path.iterdir()):
            raise FileError(self.path, "the folder is not empty; choose a new one")

    # Holding it

    @property
    def held(self) -> HeldFolder:
        assert self._held, "the folder is not open"
        return self._held

    def open(self, lock: bool = True) -> None:
        """If `close` follows without any `writing`, the folder is left as it was."""
        self._held = HeldFolder(self.path, lock)

    def close(self) -> None:
        if self._held:
            self._held.close()
            self._held = None

    def whereabouts(self) -> Path | None:
        """Where the open folder is by now. None if it was deleted, or is not open."""
        return self._held.whereabouts() if self._held else None

    def watch(self) -> None:
        """From now on, `check` also misses the files that the results are read with."""
        files = (self.settings, self.system, self.reference, self.topology)
        self._needed = [file.name for file in files if file.exists()]

    def check(self) -> None:
        """Raise Displaced unless all is in its place."""
        self.held.check()
        for name in self._needed:
            self.held.check_file(name)

    # Writing

    @contextmanager
    def writing(self) -> Iterator["RunFolder"]:
        """Gives the paths to write to. They lead into the open folder, even if that has moved."""
        if self.held.taken_over:
            raise Displaced(f"{self.path / LOCK_NAME}: it was replaced during the run")
        self.held.keep_lock_file = True
        with self.held.entered():
            yield RunFolder(".")

    def claim(self) -> None:
        """Make the folder, or take over an empty one, and open it."""
        self.check_unused()
        made = [p for p in (self.path, *self.path.parents) if not p.exists()]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.open()
            self.check_unused()  # another process may have been quicker
        except BaseException as error:
            self.close()
            _remove_if_empty(made if isinstance(error, OSError) else [])
            raise
        self._made = made
        for folder in made:
            flush_folder(folder.parent)

    def fill(self, start: Input, settings: RunSettings, reference: Floats | None) -> None:
        """Write all that the run starts from."""
        with self.writing() as here:
            here.system.unlink(missing_ok=True)
            here.reference.unlink(missing_ok=True)
            write_prepared(here.system, start)
            write_records(here.provenance, json.loads(start.origin.history))
            if reference is not None:
                write_state(here.reference, reference, None, start.system.box)
        self.write_settings(settings)

    def write_settings(self, settings: RunSettings) -> None:
        with self.writing() as here, whole_file(here.settings, replace=True) as stream:
            stream.write(settings.to_json().encode())

    def add_record(self, record: Record) -> None:
        """To provenance.json, if the folder is open. A file that cannot be read is left alone."""
        if self._held and (earlier := read_records(self.provenance)) is not None:
            with self.writing() as here:
                write_records(here.provenance, [*earlier, record])

    def remove_drafts(self) -> None:
        with self.writing() as here:
            for draft in here.path.glob(_DRAFTS):
                draft.unlink()

    def discard(self, settings: RunSettings) -> None:
        """Undo `claim` and all since, for a run that could not start."""
        if not self.held.taken_over:
            with self.writing() as here:
                for index in range(settings.replicas if settings.replica is None else 0):
                    shutil.rmtree(here.replica(index), ignore_errors=True)
                outputs = [here.log, here.trajectory(settings), here.topology, here.header]
                outputs += *here.checkpoints(), here.exchanges, here.samples, here.common_checkpoint
                for file in (*outputs, here.settings, here.system, here.reference, here.provenance):
                    file.unlink(missing_ok=True)
            self.held.keep_lock_file = False
        in_place = self.whereabouts() == self.path
        self.close()
        _remove_if_empty(self._made if in_place else [])


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()

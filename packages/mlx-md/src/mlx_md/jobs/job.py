"""Runs that advance together, and stop, save and finish as one."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, Self

from ..files import Input
from ..files.reading import PathLike
from ..model.arrays import Floats
from .failures import FAILURES
from .folder import RunFolder
from .held_folder import Displaced
from .minimizing import Watch
from .provenance import Record
from .ranks import Ranks
from .run import Run, Say
from .settings import RunSettings


class Start(NamedTuple):
    """What a new job is made from."""

    input: Input
    settings: RunSettings
    reference: Floats | None  # (atoms, 3) in nm: other positions to restrain to than the input's


class Job:
    """A plain run: one replica, in one process, whose folder is the job's.

    `ReplicaJob` adds what several replicas have in common. Every rank makes its own job, by
    `create` or `open`, and calls the same methods on it, `begin` first.
    """

    settings: RunSettings

    def __init__(self, folder: RunFolder, ranks: Ranks) -> None:
        self.folder, self.ranks = folder, ranks
        self.runs: list[Run] = []  # those of this rank
        self._open_files = ExitStack()

    @classmethod
    def create(cls, path: PathLike, read: Callable[[], Start], say: Say = print) -> Self:
        """An error before the first step leaves no folder."""
        RunFolder(path).check_unused()
        start = read()
        return cls._of(Run.create(path, start.input, start.settings, start.reference, say))

    @classmethod
    def open(cls, path: PathLike, steps: int | None = None, say: Say = print) -> Self:
        """Load the last checkpoint, and change no file. `steps` is a new length for each run."""
        return cls._of(Run.open(path, steps, say))

    @classmethod
    def _of(cls, run: Run) -> Self:
        job = cls(run.folder, Ranks(distributed=False))
        job.settings = run.settings
        job.runs.append(job._open_files.enter_context(run))
        return job

    @property
    def step(self) -> int:
        return self.runs[0].step

    @property
    def steps_left(self) -> int:
        return self.settings.last_step - self.step

    @property
    def checkpoint_step(self) -> int:
        """The step that `open` would go on from."""
        return self.runs[0].checkpoint_step

    @property
    def next_meeting(self) -> int:
        """The step that no slice may go past."""
        return self.runs[0].next_stop

    @property
    def remark(self) -> str:
        """For a line of progress."""
        row = self.runs[0].outputs.last_row
        return f"{row['temperature_k']:.1f} K" if row else ""

    def begin(self, watch: Watch) -> bool:
        """As `Run.begin`, for each run. Returns false if a minimization was interrupted."""
        return all(self.ranks.each(lambda: all(self._begin(run, watch) for run in self.runs)))

    def add_record(self, record: Record) -> None:
        """Of the command that has opened the job, in its folder and in those of its replicas."""

        def add() -> None:
            folders = [self.folder] * self.ranks.leads + [run.folder for run in self.runs]
            for folder in dict.fromkeys(folders):
                folder.add_record(record)

        self.ranks.each(add)

    def measure(self) -> list[Any]:
        """What `exchange` needs of each run of this rank, as JSON can carry it."""
        raise NotImplementedError("a plain run has no partner")

    def exchange(self, measured: Sequence[Any]) -> None:
        """At the steps that `settings.exchanges_at`, with what was measured of each replica."""
        raise NotImplementedError("a plain run has no partner")

    def displaced(self, read_through: bool = False) -> str:
        """Says which folder or file of this rank was moved, replaced or deleted, if any was."""
        try:
            self._check(read_through)
        except Displaced as error:
            return str(error)
        return ""

    def stop_if_displaced(self, findings: Sequence[str]) -> None:
        """`findings` are those of every rank. Each run that still has a folder is saved."""

        def save_all() -> bool:
            saved = 0
            for run in self.runs:
                with suppress(*FAILURES):
                    run.checkpoint()
                    saved += 1
            return saved == len(self.runs)

        if any(findings):
            with suppress(*FAILURES):
                if self.checkpoint_step != self.step and all(self.ranks.each(save_all)):
                    self._commit()
            raise Displaced(next(filter(None, findings)))

    def checkpoint(self) -> None:
        self.ranks.each(lambda: list(map(Run.checkpoint, self.runs)))
        self._commit()

    def finish(self) -> None:
        """At the last step, which has its checkpoint."""
        self.ranks.each(lambda: list(map(Run.finish, self.runs)))

    def close(self) -> None:
        try:
            self._open_files.close()
        finally:
            self.folder.close()

    def _begin(self, run: Run, watch: Watch) -> bool:
        return run.begin(watch)

    def _check(self, read_through: bool) -> None:
        for run in self.runs:
            run.check(read_through)

    def _commit(self) -> None:
        """Make the checkpoints that all runs have just written count. A lone one does by itself."""

"""The replicas of a job. Each is a Run in its own folder, and all are at the same step."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any, Self

from ..arrays import Floats
from ..files import Input, Mark
from ..files.limits import check_size
from ..files.prepared import read_prepared
from ..files.reading import FileError, PathLike
from ..files.writing import check_mark
from ..runs import Run, RunFolder, RunSettings
from ..runs.failures import FAILURES
from ..runs.run import NoCheckpoint, Say
from . import records
from .exchange_log import ExchangeWriter
from .ladder import Ladder, enthalpy
from .ranks import RankLost, Ranks

# What Run.create takes: the input, the settings, and positions to restrain to.
Start = tuple[Input, RunSettings, Floats | None]


class ReplicaGroup:
    """Every rank makes one, by `create` or `open`, and calls the same methods on it.

    Replica i is on rank i modulo their number. The leader writes the files that are common to all.
    """

    settings: RunSettings
    step: int
    checkpoint_step: int

    def __init__(self, path: PathLike, say: Say) -> None:
        self.folder, self.ranks = RunFolder(path), Ranks()
        self._say = say if self.ranks.leads else _silence
        self._log: ExchangeWriter | None = None
        self._stack = ExitStack()
        self._stack.callback(self.folder.unlock)
        self.runs: list[Run] = []  # those of this rank

    @classmethod
    def create(
        cls, path: PathLike, settings: RunSettings, read: Callable[[], Start], say: Say = print
    ) -> Self:
        """Only the leader calls `read`. An error before the first step leaves no folder."""
        group = cls(path, say)
        folder, ranks, claimed = group.folder, group.ranks, False

        def fill() -> None:
            nonlocal claimed
            group._check_ranks(settings)
            folder.check_unused()
            start = read()
            folder.claim()
            claimed = True
            folder.fill(*start)

        try:
            ranks.leader(fill)
            group._join(None)
        except BaseException as error:
            group.close()
            if isinstance(error, FAILURES) and not isinstance(error, RankLost):
                ranks.leader(lambda: folder.discard(settings) if claimed else None)
            raise
        return group

    @classmethod
    def open(cls, path: PathLike, steps: int | None = None, say: Say = print) -> Self:
        """Go back to the common checkpoint. `steps` is a new length for each replica."""
        group = cls(path, say)
        try:
            group.ranks.leader(group.folder.lock)
            group._join(steps)
        except BaseException:
            group.close()
            raise
        return group

    @property
    def steps_left(self) -> int:
        return self.settings.last_step - self.step

    @property
    def next_stop(self) -> int:
        """The next step at which all replicas have to meet."""
        s, step = self.settings, self.step
        intervals = filter(None, (s.exchange_every, s.checkpoint_every))
        return min([s.last_step, *(step + every - step % every for every in intervals)])

    @property
    def remark(self) -> str:
        """For a line of progress."""
        if attempts := sum(self._ladder.attempts):
            return f"{sum(self._ladder.accepted) / attempts:.0%} accepted"
        return ""

    def exchange(self, samples: Sequence[Sequence[float]]) -> None:
        """From each replica's potential energy and volume, every rank comes to the same result."""
        settings, ladder = self.settings, self._ladder
        before, temperatures = list(ladder.states), settings.temperatures or []
        potentials, volumes = zip(*samples, strict=True)
        enthalpies = enthalpy(potentials, volumes, settings.pressure)
        partners = ladder.exchange(settings, self.step, enthalpies)
        if self._log:
            self._log.write(self.step, samples, before, partners, ladder)

        for run in self.runs:
            assert run.settings.replica is not None
            old, new = (temperatures[s[run.settings.replica]] for s in (before, ladder.states))
            if new != old:
                run.simulation.velocities = math.sqrt(new / old) * run.simulation.velocities
                run.simulation.target_temperature = new

    def checkpoint(self) -> None:
        """Each replica keeps its previous one too, which counts until the leader has committed."""
        self.ranks.each(lambda: list(map(Run.checkpoint, self.runs)))
        self._commit()

    def finish(self) -> None:
        """At the last step, which has its checkpoint."""
        settings, ladder = self.settings, self._ladder
        self.ranks.each(lambda: list(map(Run.finish, self.runs)))
        record: dict[str, Any] = {"step": self.step, "replicas": settings.replicas}
        if temperatures := settings.temperatures:
            record |= {
                "final_temperatures": [temperatures[state] for state in ladder.states],
                "acceptance": ladder.acceptance,
                "round_trips": ladder.round_trips,
            }
        self.ranks.leader(lambda: records.write_completion(self.folder, record))
        for pair, rate in enumerate(ladder.acceptance):
            if temperatures and rate is not None:
                low, high = temperatures[pair : pair + 2]
                share = f"{rate:.0%} of {ladder.attempts[pair]:,}"
                self._say(f"{low:.1f} and {high:.1f} K: {share} exchanges accepted")
        if temperatures:
            self._say(f"Round trips of each replica: {', '.join(map(str, ladder.round_trips))}")

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_ranks(self, settings: RunSettings) -> None:
        if self.ranks.size > settings.replicas:
            raise ValueError(
                f"{self.ranks.size} ranks are too many for {settings.replicas} replicas, as one "
                "replica is never split"
            )

    def _join(self, steps: int | None) -> None:
        """Bring every replica to the common checkpoint, or to its start if there is none yet."""
        folder, ranks = self.folder, self.ranks
        text, saved = ranks.leader(
            lambda: (folder.read_settings().to_json(), records.read_checkpoint(folder))
        )
        stored = RunSettings.from_json(text)
        self.settings = settings = stored if steps is None else replace(stored, steps=steps)
        self.step = self.checkpoint_step = saved["step"] if saved else settings.first_step
        self._ladder = Ladder(**saved["ladder"]) if saved else Ladder.start(settings.replicas)
        mark = Mark(*saved["mark"]) if saved and saved["mark"] else None

        def check() -> None:
            self._check_ranks(settings)
            if not folder.settings.exists() or folder.read_settings() != stored:
                raise FileError(folder.path, "it is not the leader's; all ranks must share it")
            if self.steps_left < 0:
                cause = f"the run has done {self.step - settings.first_step:,} steps"
                raise FileError(folder.path, f"{cause}, and is never shortened")
            if mark and ranks.leads:
                check_mark(folder.exchanges, mark)

        def open_common_files() -> None:
            if settings != stored:
                folder.write_settings(settings)
            if settings.temperatures:
                if not saved:
                    folder.exchanges.unlink(missing_ok=True)
                writer = ExchangeWriter(folder.exchanges, settings, mark)
                self._log = self._stack.enter_context(writer)
            self._say(f"Replicas: {settings.replicas}. Ranks: {ranks.size}.")

        ranks.each(check)
        ranks.leader(lambda: folder.completion.unlink(missing_ok=True))
        ranks.each(lambda: self._open_runs(new=not saved))
        ranks.leader(open_common_files)
        if not saved:
            self._commit()

    def _open_runs(self, new: bool) -> None:
        folder, settings = self.folder, self.settings
        own = range(self.ranks.rank, settings.replicas, self.ranks.size)
        start = read_prepared(folder.system)
        try:
            check_size(len(own) * start.system.atoms, folder.path)
        except FileError as error:
            raise ValueError(f"{error}, for {len(own)} replicas on one rank") from error

        # With one System object for all, an Ensemble can stack them.
        def make(index: int) -> Run:
            path, say = folder.replica(index), _silence if index else self._say
            wanted = settings.of_replica(index)
            if new and not RunFolder(path).settings.exists():
                run = Run.create(path, start, wanted, folder.read_reference(), say)
            elif replace(RunFolder(path).read_settings(), steps=settings.steps) == wanted:
                run = Run.open(path, settings.steps, say, self.step, start)
            else:
                raise FileError(path, f"it is not replica {index} of {folder.settings}")
            return self._stack.enter_context(run)

        try:
            self.runs = [make(index) for index in own]
        except NoCheckpoint as error:
            if folder.common_checkpoint.exists() and folder.previous_common_checkpoint.exists():
                error.add_note(f"Remove {folder.common_checkpoint} to go on from the previous one.")
            raise

    def _commit(self) -> None:
        def write() -> None:
            mark = self._log.mark() if self._log else None
            content = {"step": self.step, "ladder": asdict(self._ladder), "mark": mark}
            records.write_checkpoint(self.folder, content)

        self.ranks.leader(write)
        self.checkpoint_step = self.step


def _silence(_: str) -> None:
    pass

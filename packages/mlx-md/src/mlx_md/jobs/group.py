"""The replicas of a job. Each is a Run in its own folder, and all are at the same step."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from typing import Any, Self

from ..files import Input, Mark
from ..files.limits import check_memory, check_size
from ..files.prepared import read_prepared
from ..files.reading import FileError, PathLike
from ..files.writing import ChangedByOthers, check_mark
from ..model.arrays import Floats
from ..sampling.exchange import Ladder, enthalpy
from . import Run, RunFolder, RunSettings, records
from .exchange_log import ExchangeWriter
from .failures import FAILURES
from .held_folder import Displaced
from .minimizing import Watch
from .open_files import allow_open_files
from .outputs import check_in_place
from .ranks import RankLost, Ranks
from .run import NoCheckpoint, Say

# What Run.create takes: the input, the settings, and positions to restrain to.
Start = tuple[Input, RunSettings, Floats | None]


class ReplicaGroup:
    """Every rank makes one, by `create` or `open`, and calls the same methods on it, `begin` first.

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
        self._stack.callback(self.folder.close)
        self._files = self._stack.enter_context(ExitStack())
        self._new_folder = False
        self.runs: list[Run] = []  # those of this rank

    @classmethod
    def create(cls, path: PathLike, read: Callable[[], Start], say: Say = print) -> Self:
        """Only the leader calls `read`. An error before the first step leaves no folder."""
        group = cls(path, say)
        folder, ranks = group.folder, group.ranks
        start: list[Start] = []

        def read_input() -> tuple[str, int]:
            folder.check_unused()
            start.append(read())
            return start[0][1].to_json(), start[0][0].system.atoms

        text, atoms = ranks.leader(read_input)
        group.settings = RunSettings.from_json(text)
        ranks.each(lambda: group._check_room(atoms))
        try:
            ranks.leader(folder.claim)
            group._new_folder = True
            ranks.leader(lambda: folder.fill(*start[0]))
            group._load(None)
        except BaseException as error:
            group._undo(error)
            group.close()
            raise
        return group

    @classmethod
    def open(cls, path: PathLike, steps: int | None = None, say: Say = print) -> Self:
        """Load the common checkpoint, and change no file. `steps` is a new length for each."""
        group = cls(path, say)
        try:
            group.ranks.leader(group.folder.open)
            group._load(steps)
        except BaseException:
            group.close()
            raise
        return group

    def begin(self, watch: Watch) -> bool:
        """As `Run.begin`, once every rank has found that all its replicas can go on."""
        folder, settings, ranks = self.folder, self.settings, self.ranks

        def reopen() -> None:
            folder.check()
            folder.remove_drafts()
            with folder.writing() as here:
                here.completion.unlink(missing_ok=True)
                if settings.temperatures:
                    if not self._committed:
                        here.exchanges.unlink(missing_ok=True)
                    writer = ExchangeWriter(here.exchanges, settings, self._mark)
                    self._log, writer.path = self._files.enter_context(writer), folder.exchanges
            if settings != self._stored_settings:
                folder.write_settings(settings)
            folder.watch()

        def begin(run: Run) -> bool:
            folder.check()  # as the folder of a new replica is made by its path
            return run.begin(watch)

        try:
            ranks.leader(reopen)
            if not all(ranks.each(lambda: all(map(begin, self.runs)))):
                return False
            if not self._committed:
                self._commit()
        except FAILURES as error:
            self._undo(error)
            raise
        self._say(f"Replicas: {settings.replicas}. Ranks: {ranks.size}.")
        return True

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
            with suppress(ChangedByOthers):  # which `displaced` reports
                self._log.write(self.step, samples, before, partners, ladder)

        for run in self.runs:
            assert run.settings.replica is not None
            old, new = (temperatures[s[run.settings.replica]] for s in (before, ladder.states))
            if new != old:
                run.simulation.velocities = math.sqrt(new / old) * run.simulation.velocities
                run.simulation.target_temperature = new

    def displaced(self, read_through: bool = False) -> str:
        """Says which folder or file of this rank was moved, replaced or deleted, if any was."""
        try:
            self.folder.check()
            if self._log:
                check_in_place(self.folder, self._log, read_through)
            for run in self.runs:
                run.check(read_through)
        except Displaced as error:
            return str(error)
        return ""

    def stop_if_displaced(self, findings: Sequence[str]) -> None:
        """`findings` are those of every rank. Each replica that still has a folder is saved."""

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

    def _undo(self, error: BaseException) -> None:
        """Remove the folder of a job that could not start, if this command made it."""
        ends_on_every_rank = isinstance(error, FAILURES) and not isinstance(error, RankLost)
        if self._new_folder and ends_on_every_rank:
            self.ranks.each(self._files.close)
            self.ranks.leader(lambda: self.folder.discard(self.settings))

    def _check_room(self, atoms: int) -> None:
        ranks, replicas = self.ranks, self.settings.replicas
        if ranks.size > replicas:
            raise ValueError(
                f"{ranks.size} ranks are too many for {replicas} replicas, as one replica is "
                "never split"
            )
        own = len(self._own_replicas)
        try:
            check_size(own * atoms, self.folder.path)
        except FileError as error:
            raise ValueError(f"{error}, for {own} replicas on one rank") from error
        allow_open_files(own)

    @property
    def _own_replicas(self) -> range:
        return range(self.ranks.rank, self.settings.replicas, self.ranks.size)

    def _load(self, steps: int | None) -> None:
        """Bring every replica to the common checkpoint, or to its start if there is none yet."""
        folder, ranks = self.folder, self.ranks

        def read_records() -> tuple[str, dict[str, Any] | None]:
            stored = folder.read_settings()
            return stored.to_json(), records.read_checkpoint(folder, stored)

        text, saved = ranks.leader(read_records)
        self._stored_settings = stored = RunSettings.from_json(text)
        self.settings = settings = stored if steps is None else replace(stored, steps=steps)
        self.step = self.checkpoint_step = saved["step"] if saved else settings.first_step
        self._ladder = Ladder(**saved["ladder"]) if saved else Ladder.start(settings.replicas)
        self._mark = mark = Mark(*saved["mark"]) if saved and saved["mark"] else None
        self._committed = saved is not None

        def load() -> None:
            if not folder.settings.exists() or folder.read_settings() != stored:
                raise FileError(folder.path, "it is not the leader's; all ranks must share it")
            if self.steps_left < 0:
                cause = f"the run has done {self.step - settings.first_step:,} steps"
                raise FileError(folder.path, f"{cause}, and is never shortened")
            if not ranks.leads:
                folder.open(lock=False)
            elif mark:
                check_mark(folder.exchanges, mark)
            self._load_runs()

        ranks.each(load)

    def _load_runs(self) -> None:
        folder, settings = self.folder, self.settings
        start, reference = read_prepared(folder.system), folder.read_reference()
        self._check_room(start.system.atoms)

        # With one System object for all, an Ensemble can stack them.
        def make(index: int) -> Run:
            path, say = folder.replica(index), _silence if index else self._say
            wanted = settings.of_replica(index)
            if not self._committed and not RunFolder(path).settings.exists():
                run = Run.create(path, start, wanted, reference, say)
            elif replace(RunFolder(path).read_settings(), steps=settings.steps) == wanted:
                run = Run.open(path, settings.steps, say, self.step, start)
            else:
                raise FileError(path, f"it is not replica {index} of {folder.settings}")
            return self._files.enter_context(run)

        try:
            for index in self._own_replicas:
                self.runs.append(make(index))
                if len(self.runs) == 1:
                    grid = self.runs[0].simulation.long_range.grid
                    check_memory(start.system.atoms, grid, len(self._own_replicas))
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

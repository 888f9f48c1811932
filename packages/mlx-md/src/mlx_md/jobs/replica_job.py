"""A job of replicas. Each is a Run in its own folder, and all are at the same step."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..errors import SimulationError
from ..files import Mark
from ..files.limits import check_memory, check_size
from ..files.prepared import read_prepared
from ..files.reading import FileError, PathLike
from ..files.writing import ChangedByOthers, check_mark
from ..sampling.exchange import Ladder, Sample, enthalpy
from ..sampling.method import recorder_for
from ..sampling.windows import Windows
from . import records
from .exchange_log import ExchangeWriter
from .failures import FAILURES
from .folder import RunFolder
from .job import Job, Start
from .minimizing import Watch
from .open_files import allow_open_files
from .outputs import check_in_place
from .ranks import RankLost, Ranks
from .run import NoCheckpoint, Run, Say, blamed
from .sample_log import SampleWriter
from .settings import RunSettings, next_multiple


class ReplicaJob(Job):
    """Replica i is on rank i modulo their number. The leader writes the files common to all."""

    def __init__(self, path: PathLike, say: Say) -> None:
        super().__init__(RunFolder(path), Ranks(distributed=True))
        self._say = say if self.ranks.leads else _silence
        self._log: ExchangeWriter | SampleWriter | None = None
        self._windows: Windows | None = None  # of a free-energy run
        self._new_folder = False
        self._committed_step: int | None = None  # that of the common checkpoint, if there is one

    @classmethod
    def create(cls, path: PathLike, read: Callable[[], Start], say: Say = print) -> Self:
        """Only the leader calls `read`."""
        job = cls(path, say)
        folder, ranks = job.folder, job.ranks
        start: Start

        def read_input() -> tuple[str, int]:
            nonlocal start
            folder.check_unused()
            start = read()
            return start.settings.to_json(), start.input.system.atoms

        text, atoms = ranks.leader(read_input)
        job.settings = RunSettings.from_json(text)
        ranks.each(lambda: job._check_room(atoms))
        try:
            ranks.leader(folder.claim)
            job._new_folder = True
            ranks.leader(lambda: folder.fill(start.input, start.settings, start.reference))
            job._load(None)
        except BaseException as error:
            job._undo(error)
            job.close()
            raise
        return job

    @classmethod
    def open(cls, path: PathLike, steps: int | None = None, say: Say = print) -> Self:
        job = cls(path, say)
        try:
            job.ranks.leader(job.folder.open)
            job._load(steps)
        except BaseException:
            job.close()
            raise
        return job

    @property
    def checkpoint_step(self) -> int:
        return self.settings.first_step if self._committed_step is None else self._committed_step

    @property
    def next_meeting(self) -> int:
        """Replicas write their rows and frames without waiting for each other."""
        settings = self.settings
        intervals = settings.exchange_every, settings.checkpoint_every
        return next_multiple(self.step, intervals, settings.last_step)

    @property
    def remark(self) -> str:
        if attempts := sum(self._ladder.attempts):
            return f"{sum(self._ladder.accepted) / attempts:.0%} accepted"
        return ""

    def begin(self, watch: Watch) -> bool:
        """Files change only now, once every rank has found that all its replicas can go on."""
        try:
            self.ranks.leader(self._reopen)
            if not super().begin(watch):
                return False
            if self._committed_step is None:
                self._commit()
        except FAILURES as error:
            self._undo(error)
            raise
        self._say(f"Replicas: {self.settings.replicas}. Ranks: {self.ranks.size}.")
        return True

    def measure(self) -> list[Any]:
        if self._windows:
            return list(self._windows.measure().tolist())
        return [_sample(run) for run in self.runs]

    def exchange(self, measured: Sequence[Any]) -> None:
        """From the same measurements, every rank comes to the same result."""
        if self._windows is None:
            self._exchange_temperatures([Sample(*each) for each in measured])
            return
        samples = self._windows.exchange(np.array(measured), self.settings.random(0, 1, self.step))
        if isinstance(self._log, SampleWriter):
            with suppress(ChangedByOthers):  # which `displaced` reports
                self._log.write(samples)

    def _exchange_temperatures(self, samples: Sequence[Sample]) -> None:
        settings, ladder, step = self.settings, self._ladder, self.step
        before, temperatures = list(ladder.states), settings.temperatures or []
        enthalpies = [enthalpy(s, settings.pressure, settings.surface_tension) for s in samples]
        attempt, random = step // settings.exchange_every, settings.random(0, 1, step)
        partners = ladder.exchange(temperatures, enthalpies, attempt, random)
        if isinstance(self._log, ExchangeWriter):
            with suppress(ChangedByOthers):  # which `displaced` reports
                self._log.write(step, samples, before, partners, ladder)

        for replica, run in zip(self._own_replicas, self.runs, strict=True):
            old, new = temperatures[before[replica]], temperatures[ladder.states[replica]]
            if new != old:
                run.simulation.velocities = math.sqrt(new / old) * run.simulation.velocities
                run.simulation.target_temperature = new

    def finish(self) -> None:
        super().finish()
        settings, ladder = self.settings, self._ladder
        record: dict[str, Any] = {"step": self.step, "replicas": settings.replicas}
        temperatures, method = settings.temperatures, settings.make_method()
        if temperatures:
            record["final_temperatures"] = [temperatures[state] for state in ladder.states]
        if method and method.states:
            record["final_states"] = ladder.states
        if temperatures or (method and method.states):
            record |= {"acceptance": ladder.acceptance, "round_trips": ladder.round_trips}
        self.ranks.leader(lambda: records.write_completion(self.folder, record))
        if temperatures:
            for pair, rate in enumerate(ladder.acceptance):
                if rate is not None:
                    low, high = temperatures[pair : pair + 2]
                    share = f"{rate:.0%} of {ladder.attempts[pair]:,}"
                    self._say(f"{low:.1f} and {high:.1f} K: {share} exchanges accepted")
            self._say(f"Round trips of each replica: {', '.join(map(str, ladder.round_trips))}")
        if method:
            if rates := [f"{rate:.0%}" for rate in ladder.acceptance if rate is not None]:
                self._say(f"Exchanges accepted between neighbors: {' '.join(rates)}")
            self._say("'mlx-md free-energy' with this folder gives the result.")

    def _begin(self, run: Run, watch: Watch) -> bool:
        self.folder.check()  # as the folder of a new replica is made by its path
        return super()._begin(run, watch)

    def _check(self, read_through: bool) -> None:
        self.folder.check()
        if self._log:
            check_in_place(self.folder, self._log, read_through)
        super()._check(read_through)

    def _commit(self) -> None:
        """Each replica keeps its previous checkpoint too, which counts until this is done."""

        def write() -> None:
            mark = self._log.mark() if self._log else None
            content = {"step": self.step, "ladder": asdict(self._ladder), "mark": mark}
            records.write_checkpoint(self.folder, content)

        self.ranks.leader(write)
        self._committed_step = self.step

    def _reopen(self) -> None:
        folder, settings = self.folder, self.settings
        folder.check()
        folder.remove_drafts()
        with folder.writing() as here:
            here.completion.unlink(missing_ok=True)
            if settings.exchange_every:
                path, method = self._log_in(here), settings.make_method()
                if self._committed_step is None:
                    path.unlink(missing_ok=True)
                self._log = (
                    SampleWriter(path, method, self._mark)
                    if method
                    else ExchangeWriter(path, settings, self._mark)
                )
                self._open_files.enter_context(self._log).path = self._log_in(folder)
        if settings != self._stored_settings:
            folder.write_settings(settings)
        folder.watch()

    def _log_in(self, folder: RunFolder) -> Path:
        return folder.samples if self.settings.method else folder.exchanges

    def _undo(self, error: BaseException) -> None:
        """Remove the folder of a job that could not start, if this command made it."""
        ends_on_every_rank = isinstance(error, FAILURES) and not isinstance(error, RankLost)
        if self._new_folder and ends_on_every_rank:
            self.ranks.each(self._open_files.close)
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
        self._committed_step = saved["step"] if saved else None
        self._ladder = Ladder(**saved["ladder"]) if saved else Ladder.start(settings.replicas)
        self._mark = mark = Mark(*saved["mark"]) if saved and saved["mark"] else None

        def load() -> None:
            if not folder.settings.exists() or folder.read_settings() != stored:
                raise FileError(folder.path, "it is not the leader's; all ranks must share it")
            if self.checkpoint_step > settings.last_step:
                cause = f"the run has done {self.checkpoint_step - settings.first_step:,} steps"
                raise FileError(folder.path, f"{cause}, and is never shortened")
            if not ranks.leads:
                folder.open(lock=False)
            elif mark:
                check_mark(self._log_in(folder), mark)
            self._load_runs()
            if method := settings.make_method():
                recorder = recorder_for(method, settings.sample_every, settings.exchange_every)
                own = [run.simulation for run in self.runs], self._own_replicas
                self._windows = Windows(recorder, *own, self._ladder, settings.first_step)

        ranks.each(load)

    def _load_runs(self) -> None:
        folder, settings = self.folder, self.settings
        start, reference = read_prepared(folder.system), folder.read_reference()
        self._check_room(start.system.atoms)

        # With one System object for all, an Ensemble can stack them.
        def make(index: int) -> Run:
            path, say = folder.replica(index), _silence if index else self._say
            wanted = settings.of_replica(index)
            if self._committed_step is None and not RunFolder(path).settings.exists():
                run = Run.create(path, start, wanted, reference, say)
            elif replace(RunFolder(path).read_settings(), steps=settings.steps) == wanted:
                run = Run.open(path, settings.steps, say, self.checkpoint_step, start)
            else:
                raise FileError(path, f"it is not replica {index} of {folder.settings}")
            return self._open_files.enter_context(run)

        try:
            for index in self._own_replicas:
                self.runs.append(make(index))
                if len(self.runs) == 1:
                    grid = getattr(self.runs[0].simulation.long_range, "grid", (0, 0, 0))
                    check_memory(start.system.atoms, grid, len(self._own_replicas))
        except NoCheckpoint as error:
            if folder.common_checkpoint.exists() and folder.previous_common_checkpoint.exists():
                error.add_note(f"Remove {folder.common_checkpoint} to go on from the previous one.")
            raise


def _sample(run: Run) -> Sample:
    with blamed(run):
        sample = Sample.of(run.simulation)
        if not math.isfinite(sample.potential):
            raise SimulationError(f"the energy at step {run.step} is not finite", run.step)
    return sample


def _silence(_: str) -> None:
    pass

"""A run folder with its Simulation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from time import monotonic
from typing import Any, Self

from ..errors import SimulationError
from ..files import Input, write_pdb, write_state
from ..files.limits import check_size
from ..files.prepared import read_prepared
from ..files.reading import FileError, PathLike, blame
from ..files.writing import flush_folder, whole_file
from ..model.arrays import Floats
from ..model.box import fits_cutoff
from .folder import RunFolder
from .header import as_text, describe_run
from .held_folder import Displaced
from .minimizing import Watch, describe_result, minimize
from .outputs import Marks, Outputs, check_marks
from .settings import RunSettings, next_multiple
from .setup import make_simulation

# By default a checkpoint is due after this many seconds, or so many times what the last one took.
CHECKPOINT_SECONDS, CHECKPOINT_RATIO = 60.0, 200

Say = Callable[[str], None]


class NoCheckpoint(FileError):
    """A run has none of the step that was asked for."""


class Run:
    """`create` and `open` check all that can be refused, and change no file. `begin` does.

    The driver then runs `simulation` no further than `next_stop`, and calls `write_outputs`,
    `check`, and `checkpoint` if one is due or it is stopping, or `finish` at the last step.
    """

    def __init__(
        self,
        folder: RunFolder,
        settings: RunSettings,
        start: Input,
        reference: Floats | None,
        say: Say,
    ) -> None:
        self.folder, self.settings, self._say = folder, settings, say
        self._saved_atoms = start.select(settings.save or "all")
        self.simulation = make_simulation(settings, start, reference)
        self._input = start
        self.checkpoint_step = self._written = self.simulation.step
        self._checkpoint_time = monotonic() + CHECKPOINT_SECONDS
        self._outputs: Outputs | None = None
        # What `begin` starts from: a new folder's content, or else what the old one holds.
        self._to_store: tuple[Input, Floats | None] | None = None
        self._stored_settings = settings
        self._loaded: Path | None = None
        self._marks: Marks | None = None
        self._iterations = 0  # of a minimization that was interrupted

    @classmethod
    def create(
        cls,
        path: PathLike,
        start: Input,
        settings: RunSettings,
        reference: Floats | None = None,
        say: Say = print,
    ) -> Self:
        """A run for a new folder. `reference` holds other positions to restrain to than `start`."""
        folder = RunFolder(path)
        folder.check_unused()
        run = cls(folder, settings, start, reference, say)
        run._to_store = start, reference
        return run

    @classmethod
    def open(
        cls,
        path: PathLike,
        steps: int | None = None,
        say: Say = print,
        at: int | None = None,
        start: Input | None = None,
    ) -> Self:
        """Lock the folder, and load its last checkpoint if it has one.

        `steps` is a new length for the whole run. `at` is the step of the checkpoint to take, of
        the last two; `begin` drops a later one. `start` is the folder's system, if that was read.
        """
        folder = RunFolder(path)
        folder.read_settings()  # which says what is wrong with a folder that cannot be opened
        folder.open()
        try:
            stored = folder.read_settings()
            settings = stored if steps is None else replace(stored, steps=steps)
            start = start or read_prepared(folder.system)
            check_size(start.system.atoms, folder.system)
            run = cls(folder, settings, start, folder.read_reference(), say)
            run._stored_settings = stored
            run._restore(at)
        except BaseException:
            folder.close()
            raise
        return run

    def begin(self, watch: Watch) -> bool:
        """Make the folder ready for the next step, which may take a minimization.

        Returns false, with a checkpoint, if `watch` interrupted that. A new folder is removed again
        if there is an error.
        """
        if self._to_store is None:
            self._reopen()
            return self._start(watch)
        (start, reference), self._to_store = self._to_store, None
        self.folder.claim()
        try:
            self.folder.fill(start, self.settings, reference)
            return self._start(watch)
        except Displaced:
            raise
        except Exception:
            self.folder.discard(self.settings)
            raise

    @property
    def outputs(self) -> Outputs:
        assert self._outputs, "the run has not begun"
        return self._outputs

    @property
    def step(self) -> int:
        return self.simulation.step

    @property
    def steps_left(self) -> int:
        return self.settings.last_step - self.simulation.step

    @property
    def next_stop(self) -> int:
        """The next step at which something has to be written."""
        settings = self.settings
        intervals = settings.report_every, settings.frame_every, settings.checkpoint_every
        return next_multiple(self.step, intervals, settings.last_step)

    @property
    def checkpoint_due(self) -> bool:
        if self.settings.checkpoint_every:
            return self.simulation.step % self.settings.checkpoint_every == 0
        return monotonic() >= self._checkpoint_time

    def write_outputs(self) -> None:
        """The row and frame of this step, if it has any and they are not yet written."""
        if self._written != self.simulation.step:
            self.outputs.write()
            self._written = self.simulation.step

    def check(self, read_through: bool = False) -> None:
        """Raise Displaced if the folder or a file of the run was moved, replaced or deleted."""
        self.folder.check()
        self.outputs.check(read_through)

    def checkpoint(self) -> None:
        began = monotonic()
        self._save(marks=self.outputs.marks())
        # Replicas write theirs one after another.
        took = (monotonic() - began) * max(self.settings.replicas, 1)
        self._checkpoint_time = monotonic() + max(CHECKPOINT_SECONDS, CHECKPOINT_RATIO * took)

    def finish(self) -> None:
        """At the last step, which has its checkpoint, and after a `check` that read through."""
        self._write_state(self.folder.state.name)

    def salvage(self) -> None:
        """After a SimulationError. Only a box that has become too small leaves a state to keep."""
        if self._box_too_small:
            self.checkpoint()
            self._write_state(self.folder.stopped_state.name)
            self._say(f"{self.folder.stopped_state} has the last state, to start another run from.")

    def close(self) -> None:
        try:
            if self._outputs:
                self._outputs.close()
        finally:
            self.folder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _box_too_small(self) -> bool:
        engine = self.simulation.engine
        return engine.box is not None and not fits_cutoff(engine.box, engine.field.cutoff)

    # Reading an old folder

    def _restore(self, at: int | None) -> None:
        folder, settings, simulation = self.folder, self.settings, self.simulation
        if folder.header.exists():
            with blame(folder.header):
                folder.header.read_bytes()
        found = folder.checkpoints()
        if not found and at in (None, settings.first_step):
            self._check_no_results()
            return
        file, extra = self._load_latest(found) if at is None else self._load_step(found, at)
        if not {"settings", "marks"} <= extra.keys():
            raise FileError(file, "it is not the checkpoint of this run")
        # A field that the checkpoint lacks is newer than it, and had its default.
        defaults = asdict(RunSettings(settings.steps, settings.seed))
        for name, then in (defaults | extra["settings"]).items():
            if name != "steps" and then != (now := getattr(settings, name, None)):
                cause = f"it was written with {name} {then}, but {folder.settings.name} has {now}"
                raise FileError(file, cause)
        if self.steps_left < 0:
            done = simulation.step - settings.first_step
            raise FileError(folder.path, f"the run has done {done:,} steps, and is never shortened")
        if self._box_too_small:
            cause = f"the box is under twice the cutoff; start anew from {folder.stopped_state}"
            raise FileError(file, f"{cause}, with a shorter cutoff")
        self.checkpoint_step = self._written = simulation.step
        self._loaded, self._marks = file, extra["marks"]
        self._iterations = extra.get("minimizer_iterations", 0)
        if self._marks:
            check_marks(folder, settings, self._marks)
        else:
            self._check_no_results()

    def _load_latest(self, found: list[Path]) -> tuple[Path, dict[str, Any]]:
        latest, *earlier = found
        try:
            return latest, self.simulation.load_checkpoint(latest)
        except FileError as error:
            way_out = f"; remove it to go on from {earlier[0].name}" if earlier else ""
            raise ValueError(f"{error}{way_out}") from error

    def _load_step(self, found: list[Path], step: int) -> tuple[Path, dict[str, Any]]:
        damage = ""
        for file in found:
            try:
                extra = self.simulation.load_checkpoint(file)
            except FileError as error:
                damage += f"; {error}"
            else:
                if self.simulation.step == step:
                    return file, extra
        raise NoCheckpoint(self.folder.path, f"it has no sound checkpoint of step {step:,}{damage}")

    def _check_no_results(self) -> None:
        """Before a run starts again from its first step."""
        folder, trajectory = self.folder, self.folder.trajectory(self.settings)
        rows = folder.log.exists() and folder.log.read_bytes().count(b"\n") > 1
        if rows or folder.state.exists() or (trajectory.exists() and trajectory.stat().st_size):
            raise FileError(folder.checkpoint, "it is missing, so the run cannot be continued")

    # Writing

    def _reopen(self) -> None:
        folder, settings = self.folder, self.settings
        folder.check()
        folder.remove_drafts()
        with folder.writing() as here:
            # In this order, a kill never leaves a final state beside a later target.
            here.state.unlink(missing_ok=True)
            if self._loaded == folder.previous_checkpoint:
                # Or the next checkpoint would push out this one, and keep the later.
                here.previous_checkpoint.replace(here.checkpoint)
            if not self._marks:
                for file in (here.topology, here.log, here.trajectory(settings)):
                    file.unlink(missing_ok=True)
            if not self._loaded:
                here.header.unlink(missing_ok=True)
        if settings != self._stored_settings:
            folder.write_settings(settings)

    def _start(self, watch: Watch) -> bool:
        """The first checkpoint comes before any row or frame."""
        simulation, settings, folder = self.simulation, self.settings, self.folder
        folder.remove_drafts()
        self._announce(as_text(describe_run(simulation, settings, self._input)))
        if not self._marks:
            if settings.minimize and not self._minimize(watch):
                return False
            topology, kept = simulation.system.topology, self._saved_atoms
            assert topology is not None
            positions = simulation.wrapped_positions[kept]
            with folder.writing() as here:
                write_pdb(here.topology, topology.subset(kept), positions, simulation.box)
        masses = self._input.origin.thawed_masses
        self._outputs = Outputs(
            folder, settings, simulation, self._saved_atoms, self._marks, masses
        )
        if not self._marks:
            self.checkpoint()
        folder.watch()
        self.check()
        return True

    def _minimize(self, watch: Watch) -> bool:
        simulation, settings = self.simulation, self.settings
        self._say(f"Minimizing from {simulation.potential_energy():,.1f} kJ/mol ...")
        result, interrupted = minimize(simulation, settings, self._iterations, watch)
        if interrupted:
            self._save(marks=None, minimizer_iterations=result.iterations)
            self._announce(f"Interrupted after {result.iterations:,} iterations.")
            self.folder.check()
            return False
        self._announce(describe_result(result, settings))
        return True

    def _announce(self, text: str) -> None:
        """On the screen, and at the end of header.txt."""
        with self.folder.writing() as here:
            earlier = here.header.read_bytes() if here.header.exists() else b""
            with whole_file(here.header, replace=True) as stream:
                stream.write(earlier + f"{text}\n\n".encode())
        self._say(f"{text}\n")

    def _save(self, **extra: Any) -> None:
        with self.folder.writing() as here:
            extra["settings"] = asdict(self.settings)
            self.simulation.save_checkpoint(here.checkpoint, extra)
            flush_folder(here.path)
        self.checkpoint_step = self.simulation.step

    def _write_state(self, name: str) -> None:
        simulation = self.simulation
        # Velocities that were drawn and never used would set the next stage's temperature.
        unused = self._input.velocities is None and not self.settings.steps
        velocities = None if unused else simulation.velocities
        unwrapped = any(force.sees_images for force in simulation.engine.field.forces.values())
        positions = simulation.positions if unwrapped else simulation.wrapped_positions
        box, time = simulation.box, simulation.time
        with self.folder.writing():
            write_state(name, positions, velocities, box, time=time, step=self.step, replace=True)


@contextmanager
def blamed(run: Run) -> Iterator[None]:
    """Keep what can be kept of a run that fails, and say which replica it is."""
    try:
        yield
    except SimulationError as error:
        run.salvage()
        if run.settings.replica is None:
            raise
        text = f"replica {run.settings.replica}: {error}"
        raise SimulationError(text, error.step, error.atoms) from error

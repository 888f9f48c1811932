"""A run folder with its Simulation."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from time import monotonic
from typing import Any, Self

from ..engine.frame import least_width
from ..files import Input, write_pdb, write_state
from ..files.limits import check_size
from ..files.prepared import read_prepared
from ..files.reading import FileError, PathLike
from ..files.writing import whole_file
from ..restraints import Restraints
from ..selection import select
from ..simulation import Simulation
from ..system import Floats
from .folder import RunFolder
from .header import as_text, describe_run
from .outputs import Outputs
from .settings import RunSettings

# By default a checkpoint is due after this many seconds, or so many times what the last one took.
CHECKPOINT_SECONDS, CHECKPOINT_RATIO = 60.0, 200

Say = Callable[[str], None]


class NoCheckpoint(FileError):
    """A run has none of the step that was asked for."""


class Run:
    """Made by `create` or `open`, it holds the folder's lock until it is closed.

    A driver runs `simulation` no further than `next_stop`, then calls `write_outputs`, then
    `checkpoint` if one is due or it is stopping, or `finish` at the last step.
    """

    outputs: Outputs

    def __init__(self, folder: RunFolder, settings: RunSettings, start: Input, say: Say) -> None:
        self.folder, self.settings, self._say = folder, settings, say
        self._new_velocities = start.velocities is None
        self.simulation = _simulation(folder, settings, start)
        self.checkpoint_step = self._written = self.simulation.step
        self._checkpoint_time = monotonic() + CHECKPOINT_SECONDS

    @classmethod
    def create(
        cls,
        path: PathLike,
        start: Input,
        settings: RunSettings,
        reference: Floats | None = None,
        say: Say = print,
    ) -> Self:
        """Start a run in a new folder, which is removed if there is an error before the first step.

        `reference` holds the positions to restrain to, where they are not those of `start`.
        """
        folder = RunFolder(path)
        folder.claim()
        try:
            folder.fill(start, settings, reference)
            run = cls(folder, settings, start, say)
            run._begin()
        except KeyboardInterrupt:
            folder.unlock()
            if folder.settings.exists():
                job = folder.path if settings.replica is None else folder.path.parent
                say(f"Interrupted before step 1. 'mlx-md resume' starts {job} again.")
            raise
        except BaseException:
            folder.discard(settings)
            raise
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
        """Go back to the last checkpoint, or to the start if there was none yet.

        `steps` is a new length for the whole run. `at` is the step of the checkpoint to take, of
        the last two; a later one is dropped. `start` is the folder's system, if that has been read.
        A run that is refused is left as it was.
        """
        folder = RunFolder(path)
        folder.read_settings()  # before the lock, which leaves a file
        folder.lock()
        try:
            stored = folder.read_settings()
            settings = stored if steps is None else replace(stored, steps=steps)
            start = start or read_prepared(folder.system)
            check_size(start.system.atoms, folder.system)
            run = cls(folder, settings, start, say)
            run._restore(at)
            # In this order, a kill never leaves a final state beside a later target.
            folder.state.unlink(missing_ok=True)
            if settings != stored:
                folder.write_settings(settings)
        except BaseException:
            folder.unlock()
            raise
        return run

    @property
    def step(self) -> int:
        return self.simulation.step

    @property
    def remark(self) -> str:
        """For a line of progress."""
        return f"{row['temperature_k']:.1f} K" if (row := self.outputs.last_row) else ""

    @property
    def steps_left(self) -> int:
        return self.settings.last_step - self.simulation.step

    @property
    def next_stop(self) -> int:
        """The next step at which something has to be written."""
        s, step = self.settings, self.simulation.step
        intervals = filter(None, (s.report_every, s.frame_every, s.checkpoint_every))
        return min(s.last_step, *(step + every - step % every for every in intervals))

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

    def checkpoint(self) -> None:
        began = monotonic()
        extra = {"settings": asdict(self.settings), "marks": self.outputs.marks()}
        self.simulation.save_checkpoint(self.folder.checkpoint, extra)
        self.checkpoint_step, now = self.simulation.step, monotonic()
        self._checkpoint_time = now + max(CHECKPOINT_SECONDS, CHECKPOINT_RATIO * (now - began))

    def finish(self) -> None:
        if self.checkpoint_step != self.simulation.step:
            self.checkpoint()
        self._write_state(self.folder.state)

    def salvage(self) -> None:
        """After a SimulationError. Only a box that has become too small leaves a state to keep."""
        if self._box_too_small:
            self.checkpoint()
            self._write_state(self.folder.stopped_state)
            self._say(f"{self.folder.stopped_state} has the last state, to start another run from.")

    def close(self) -> None:
        try:
            self.outputs.close()
        finally:
            self.folder.unlock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _box_too_small(self) -> bool:
        return least_width(self.simulation.box) < 2 * self.simulation.system.nonbonded.cutoff

    def _begin(self) -> None:
        """All up to the first checkpoint, which comes before any row or frame."""
        simulation, settings, folder = self.simulation, self.settings, self.folder
        self._announce()
        if settings.minimize:
            before = simulation.potential_energy()
            self._say(f"Minimizing from {before:,.1f} kJ/mol ...")
            simulation.minimize()
            self._say(f"Minimized to {simulation.potential_energy():,.1f} kJ/mol.")
        topology = simulation.system.topology
        assert topology is not None
        kept = select(topology, settings.save or "all")
        positions = simulation.wrapped_positions[kept]
        write_pdb(folder.topology, topology.subset(kept), positions, simulation.box)
        self.outputs = Outputs(folder, settings, simulation)
        self.checkpoint()

    def _restore(self, at: int | None) -> None:
        folder, settings, simulation = self.folder, self.settings, self.simulation
        found = [file for file in (folder.checkpoint, folder.previous_checkpoint) if file.exists()]
        if not found and at in (None, settings.first_step):
            self._clear()
            self._begin()
            return
        file, extra = self._load_latest(found) if at is None else self._load_step(found, at)
        if "settings" not in extra:
            raise FileError(file, "it is not the checkpoint of this run")
        for name, then in extra["settings"].items():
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
        self.outputs = Outputs(folder, settings, simulation, extra["marks"])
        if file != found[0]:  # or the next checkpoint would push out this one, and keep the later
            file.replace(folder.checkpoint)
        self._announce()

    def _load_latest(self, found: list[Path]) -> tuple[Path, dict[str, Any]]:
        try:
            return found[0], self.simulation.load_checkpoint(found[0])
        except FileError as error:
            way_out = f"; remove it to go on from {found[-1].name}" * (len(found) > 1)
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

    def _clear(self) -> None:
        """Remove what a run killed before its first checkpoint has written, which is no result."""
        folder, trajectory = self.folder, self.folder.trajectory(self.settings)
        rows = folder.log.exists() and folder.log.read_bytes().count(b"\n") > 1
        if rows or folder.state.exists() or (trajectory.exists() and trajectory.stat().st_size):
            raise FileError(folder.checkpoint, "it is missing, so the run cannot be continued")
        for file in (folder.header, folder.topology, folder.log, trajectory):
            file.unlink(missing_ok=True)

    def _announce(self) -> None:
        text = as_text(describe_run(self.simulation, self.settings, self._new_velocities)) + "\n"
        earlier = self.folder.header.read_bytes() if self.folder.header.exists() else b""
        with whole_file(self.folder.header, replace=True) as stream:
            stream.write(earlier + f"{text}\n".encode())
        self._say(text)

    def _write_state(self, path: PathLike) -> None:
        s = self.simulation
        # Velocities that were drawn and never used would set the next stage's temperature.
        velocities = None if self._new_velocities and not self.settings.steps else s.velocities
        write_state(
            path, s.wrapped_positions, velocities, s.box, time=s.time, step=s.step, replace=True
        )


def _simulation(folder: RunFolder, settings: RunSettings, start: Input) -> Simulation:
    restraints = None
    if settings.restrain:
        restraints = Restraints(settings.restrain, settings.restraint_k, folder.read_reference())
    integrator = settings.make_integrator()
    simulation = Simulation(
        start.system,
        integrator,
        start.positions,
        start.velocities,
        seed=settings.noise_seed,
        barostat=settings.make_barostat(),
        restraints=restraints,
        step=settings.first_step,
        time=settings.first_step * settings.timestep,
    )
    if start.velocities is None and integrator.temperature is None:
        simulation.set_velocities_to_temperature(settings.temperature)
    if settings.heat_from is not None:
        simulation.ramp_temperature(settings.temperature, settings.heat_steps)
    return simulation

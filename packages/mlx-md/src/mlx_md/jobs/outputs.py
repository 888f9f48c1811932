"""The log and the trajectory of a run."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from typing import Any

from ..files import LogWriter, Mark, TrajectoryWriter
from ..files.trajectory import header_size
from ..files.writing import ChangedByOthers, GrowingFile, check_mark
from ..model.arrays import Floats, Indices
from ..reporting.log_rows import LogRows
from ..reporting.reporters import frame_of
from ..simulation import Simulation
from .folder import RunFolder
from .held_folder import Displaced
from .log_columns import extra_columns
from .settings import RunSettings

Marks = dict[str, Mark]

# Encoding a frame takes as long as dozens of steps on a GPU, and needs no device. Replicas share
# these threads, as each has scratch files open.
_ENCODERS = ThreadPoolExecutor(4)


def check_marks(folder: RunFolder, settings: RunSettings, marks: Marks) -> None:
    """Refuse files that cannot be cut back to their marks, before any of them is."""
    check_mark(folder.log, Mark(*marks["log"]))
    if settings.frame_every:
        trajectory = folder.trajectory(settings)
        check_mark(trajectory, Mark(*marks["trajectory"]), header_size(trajectory))


def check_in_place(folder: RunFolder, file: GrowingFile, read_through: bool) -> None:
    """Raise Displaced unless `file` is in the folder, and was found as it was written."""
    folder.held.check_file(file.path.name, file.fileno())
    if file.changed or (read_through and not file.is_intact()):
        raise Displaced(f"{file.path}: something else changed it during the run")


class Outputs:
    """New files, or with `marks` the old ones cut back to those.

    `saved` are the atoms of the trajectory. `masses` are for the density, if the system lacks
    those of frozen atoms.
    """

    def __init__(
        self,
        folder: RunFolder,
        settings: RunSettings,
        simulation: Simulation,
        saved: Indices,
        marks: Marks | None = None,
        masses: Floats | None = None,
    ) -> None:
        mass = None if masses is None else float(masses.sum())
        self._rows = LogRows(simulation, extra_columns(settings), mass)
        self._folder, self._settings, self._simulation = folder, settings, simulation
        self.last_row: dict[str, Any] = {}
        self._trajectory: TrajectoryWriter | None = None
        self._frame_in_writing: Future[None] | None = None
        marks = {name: Mark(*mark) for name, mark in (marks or {}).items()}
        with ExitStack() as stack, folder.writing() as here:
            if settings.frame_every:
                self._trajectory = stack.enter_context(
                    TrajectoryWriter(
                        here.trajectory(settings),
                        simulation.system.atoms,
                        interval=settings.frame_every,
                        selection=saved,
                        resume=marks.get("trajectory"),
                    )
                )
                self._trajectory.path = folder.trajectory(settings)
            extra = self._rows.extra
            self._log = stack.enter_context(LogWriter(here.log, extra, resume=marks.get("log")))
            self._log.path = folder.log
            stack.callback(lambda: wait([self._frame_in_writing] if self._frame_in_writing else []))
            self.close = stack.pop_all().close

    def write(self) -> None:
        """Whatever is due at the simulation's step."""
        simulation, settings = self._simulation, self._settings
        # An mdp file's interval may be longer than a trial run, whose last step then has a row.
        only_row = settings.mdp and settings.steps < settings.report_every
        if simulation.step % settings.report_every == 0 or (
            only_row and simulation.step == settings.last_step
        ):
            self.last_row = self._rows.row()
            with suppress(ChangedByOthers):  # which `check` reports, once the step is complete
                self._log.write(self.last_row)
        if self._trajectory and simulation.step % settings.frame_every == 0:
            frame = frame_of(simulation, settings.save_velocities, settings.save_forces)
            self._wait()
            self._frame_in_writing = _ENCODERS.submit(self._trajectory.write, *frame)
        elif self._frame_in_writing and self._frame_in_writing.done():
            self._wait()

    def check(self, read_through: bool = False) -> None:
        """Raise Displaced unless each file is in its place, and as it was written."""
        if read_through:
            self._wait()
        check_in_place(self._folder, self._log, read_through)
        if self._trajectory:
            check_in_place(self._folder, self._trajectory, read_through)

    def marks(self) -> Marks:
        """Force all onto the disk, and say how far each file has got."""
        self._wait()
        files = {"log": self._log, "trajectory": self._trajectory}
        return {name: file.mark() for name, file in files.items() if file}

    def _wait(self) -> None:
        """Raises what writing the last frame raised."""
        if self._frame_in_writing:
            with suppress(ChangedByOthers):
                self._frame_in_writing.result()
            self._frame_in_writing = None

"""The log and the trajectory of a run."""

import math
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from time import perf_counter
from typing import Any

from ..errors import SimulationError
from ..files import LogWriter, Mark, TrajectoryWriter
from ..files.trajectory import header_size
from ..files.writing import ChangedByOthers, GrowingFile, check_mark
from ..model.arrays import Floats
from ..model.units import temperature_of
from ..selection import select
from ..simulation import GRAMS_PER_ML, Simulation
from .folder import RunFolder
from .held_folder import Displaced
from .log_columns import extra_columns, extra_values
from .settings import RunSettings

Marks = dict[str, Mark]

# Encoding a frame takes as long as dozens of steps on a GPU, and needs no device. Replicas share
# these threads, as each has scratch files open.
_ENCODERS = ThreadPoolExecutor(4)


def ns_per_day(picoseconds: float, seconds: float) -> float:
    return 86.4 * picoseconds / seconds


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

    `masses` are for the density, if the system lacks those of frozen atoms.
    """

    def __init__(
        self,
        folder: RunFolder,
        settings: RunSettings,
        simulation: Simulation,
        marks: Marks | None = None,
        masses: Floats | None = None,
    ) -> None:
        self._mass = float((simulation.system.masses if masses is None else masses).sum())
        self._folder, self._settings, self._simulation = folder, settings, simulation
        self.last_row: dict[str, Any] = {}
        self._last_time, self._last_clock = simulation.time, perf_counter()
        self._trajectory: TrajectoryWriter | None = None
        self._frame_in_writing: Future[None] | None = None
        marks = {name: Mark(*mark) for name, mark in (marks or {}).items()}
        with ExitStack() as stack, folder.writing() as here:
            if settings.frame_every:
                system = simulation.system
                self._trajectory = stack.enter_context(
                    TrajectoryWriter(
                        here.trajectory(settings),
                        system.atoms,
                        interval=settings.frame_every,
                        selection=select(system.topology, settings.save) if settings.save else None,
                        resume=marks.get("trajectory"),
                    )
                )
                self._trajectory.path = folder.trajectory(settings)
            extra = extra_columns(simulation, settings)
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
            self.last_row = self._row()
            with suppress(ChangedByOthers):  # which `check` reports, once the step is complete
                self._log.write(self.last_row)
        if self._trajectory and simulation.step % settings.frame_every == 0:
            frame = simulation.step, simulation.time, simulation.wrapped_positions, simulation.box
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

    def _row(self) -> dict[str, float | None]:
        simulation = self._simulation
        step, potential = simulation.step, simulation.potential_energy()
        kinetic = simulation.kinetic_energy()
        if not math.isfinite(potential + kinetic):
            raise SimulationError(
                f"the energy at step {step} is not finite. The usual causes are overlapping atoms "
                "(minimize first) and too long a time step.",
                step,
            )
        time, clock = simulation.time, perf_counter()
        speed = ns_per_day(time - self._last_time, clock - self._last_clock)
        self._last_time, self._last_clock = time, clock
        volume = None if simulation.box is None else simulation.volume()
        row: dict[str, float | None] = {
            "step": step,
            "time_ps": simulation.time,
            "potential_kj_mol": potential,
            "kinetic_kj_mol": kinetic,
            "total_kj_mol": potential + kinetic,
            "temperature_k": temperature_of(kinetic, simulation.degrees_of_freedom),
            "volume_nm3": volume,
            "density_g_ml": volume and self._mass * GRAMS_PER_ML / volume,
            "ns_per_day": float(f"{speed:.4g}"),
        }
        return row | extra_values(simulation, self._settings)

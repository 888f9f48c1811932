"""The log and the trajectory of a run."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from time import perf_counter

from ..errors import SimulationError
from ..files import LogWriter, Mark, TrajectoryWriter
from ..files.writing import check_mark
from ..selection import select
from ..simulation import Simulation
from ..system import BOLTZMANN
from .folder import RunFolder
from .settings import RunSettings

Marks = dict[str, Mark]


def ns_per_day(picoseconds: float, seconds: float) -> float:
    return 86.4 * picoseconds / seconds


class Outputs:
    """New files, or with `marks` the old ones cut back to those."""

    def __init__(
        self,
        folder: RunFolder,
        settings: RunSettings,
        simulation: Simulation,
        marks: Marks | None = None,
    ) -> None:
        self._settings, self._simulation = settings, simulation
        self.last_row: dict[str, float] = {}
        self._timed_from = simulation.time, perf_counter()
        self._trajectory: TrajectoryWriter | None = None
        self._frame: Future[None] | None = None
        marks = {name: Mark(*mark) for name, mark in (marks or {}).items()}
        if marks:
            check_mark(folder.log, marks["log"])  # so that neither file is cut if one is refused
        with ExitStack() as stack:
            if settings.frame_every:
                system = simulation.system
                self._trajectory = stack.enter_context(
                    TrajectoryWriter(
                        folder.trajectory(settings),
                        system.atoms,
                        interval=settings.frame_every,
                        selection=select(system.topology, settings.save) if settings.save else None,
                        resume=marks.get("trajectory"),
                    )
                )
            extra = ["pressure_bar"] if settings.log_pressure else []
            extra += ["thermostat_k"] if settings.temperatures else []
            self._log = stack.enter_context(LogWriter(folder.log, extra, resume=marks.get("log")))
            # Encoding a frame takes as long as dozens of steps on a GPU, and needs no device.
            self._worker = stack.enter_context(ThreadPoolExecutor(1))
            self.close = stack.pop_all().close

    def write(self) -> None:
        """Whatever is due at the simulation's step."""
        simulation, settings = self._simulation, self._settings
        if simulation.step % settings.report_every == 0:
            self.last_row = self._row()
            self._log.write(self.last_row)
        if self._trajectory and simulation.step % settings.frame_every == 0:
            frame = simulation.step, simulation.time, simulation.wrapped_positions, simulation.box
            self._wait()
            self._frame = self._worker.submit(self._trajectory.write, *frame)
        elif self._frame and self._frame.done():
            self._wait()

    def marks(self) -> Marks:
        """Force all onto the disk, and say how far each file has got."""
        self._wait()
        files = {"log": self._log, "trajectory": self._trajectory}
        return {name: file.mark() for name, file in files.items() if file}

    def _wait(self) -> None:
        """Raises what writing the last frame raised."""
        if self._frame:
            self._frame.result()
            self._frame = None

    def _row(self) -> dict[str, float]:
        simulation = self._simulation
        step, potential = simulation.step, simulation.potential_energy()
        kinetic = simulation.kinetic_energy()
        if not math.isfinite(potential + kinetic):
            raise SimulationError(
                f"the energy at step {step} is not finite. The usual causes are overlapping atoms "
                "(minimize first) and too long a time step.",
                step,
            )
        (time, clock), self._timed_from = self._timed_from, (simulation.time, perf_counter())
        speed = ns_per_day(simulation.time - time, self._timed_from[1] - clock)
        row = {
            "step": step,
            "time_ps": simulation.time,
            "potential_kj_mol": potential,
            "kinetic_kj_mol": kinetic,
            "total_kj_mol": potential + kinetic,
            "temperature_k": 2 * kinetic / (BOLTZMANN * max(simulation.degrees_of_freedom, 1)),
            "volume_nm3": simulation.volume(),
            "density_g_ml": simulation.density(),
            "ns_per_day": float(f"{speed:.4g}"),
        }
        if self._settings.log_pressure:
            row["pressure_bar"] = simulation.pressure()
        if self._settings.temperatures:
            row["thermostat_k"] = simulation.target_temperature
        return row

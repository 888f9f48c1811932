"""Reporters that write a log, a trajectory and checkpoints."""

import os
import weakref
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..files import LogWriter, Mark, TrajectoryWriter, write_pdb
from ..files.reading import FileError, PathLike
from ..files.trajectory import header_size
from ..files.writing import GrowingFile, check_mark, check_new_file
from ..model.arrays import Floats, Indices
from ..model.topology import Topology, atom_indices
from ..selection import needs_positions
from ..simulation import Simulation, checked_count
from .log_rows import LogRows, box_columns, chosen_columns

Frame = tuple[int, float, Floats, Floats | None, Floats | None, Floats | None]


def frame_of(simulation: Simulation, velocities: bool, forces: bool) -> Frame:
    """The arguments of `TrajectoryWriter.write`."""
    return (
        simulation.step,
        simulation.time,
        simulation.wrapped_positions,
        simulation.box,
        simulation.velocities if velocities else None,
        simulation.forces() if forces else None,
    )


class FileReporter(ABC):
    """Writes a file that grows. That is opened before the first step, so a fault shows at once."""

    def __init__(self, path: PathLike, every: int) -> None:
        self.path, self.every = Path(path), checked_count("report interval", every, least=1)
        self._file: GrowingFile | None = None
        self._simulation: weakref.ref[Simulation] | None = None
        self._written: int | None = None  # the step of the last record

    def before_steps(self, simulation: Simulation) -> None:
        """Make the file, which must not exist yet."""
        if self._file is None:
            self._start(simulation, None)
        elif self._simulation and self._simulation() is not simulation:
            raise FileError(self.path, "its reporter serves another simulation; give each its own")
        if self._written != simulation.step:  # as after loading a checkpoint
            self._written = None

    def report(self, simulation: Simulation) -> None:
        """Add the record of this step, unless the file has just got it."""
        self.before_steps(simulation)
        if self._written != simulation.step:
            self._write(simulation)
            self._written = simulation.step

    def saved(self, simulation: Simulation) -> dict[str, Any]:
        """For a checkpoint, once the file is on the disk."""
        self.before_steps(simulation)
        assert self._file
        return {"mark": self._file.mark()}

    def restore(self, simulation: Simulation, saved: dict[str, Any]) -> None:
        """Cut the file back to what `saved` has given, and go on from there."""
        self._start(simulation, Mark(*saved["mark"]))

    def _start(self, simulation: Simulation, mark: Mark | None) -> None:
        if self._file:
            self._file.close()
        self._file, self._simulation = self._open(simulation, mark), weakref.ref(simulation)
        weakref.finalize(self, self._file.close)

    @abstractmethod
    def _open(self, simulation: Simulation, mark: Mark | None) -> GrowingFile: ...

    @abstractmethod
    def _write(self, simulation: Simulation) -> None: ...


class LogReporter(FileReporter):
    """Writes the `log.csv` of `mlx-md run`, which `mlx_md.files.read_log` reads.

    It has the step, time, energies, temperature, volume, density, speed and box. Each row reaches
    the file at once, so nothing needs to be closed.

    Args:
        path: A new file, unless a `CheckpointReporter` resumes it.
        every: The steps between rows.
        energy_terms: Whether each term of the potential energy has a column, in kJ/mol.
        pressure: Whether the pressure has one, in bar.
        pressure_tensor: Whether the six parts of its tensor have.
        conserved: Whether the conserved energy has, and each scalar variable of the integrator.
    """

    def __init__(
        self,
        path: PathLike,
        every: int,
        *,
        energy_terms: bool = False,
        pressure: bool = False,
        pressure_tensor: bool = False,
        conserved: bool = False,
    ) -> None:
        super().__init__(path, every)
        self._chosen = chosen_columns(
            pressure=pressure,
            pressure_tensor=pressure_tensor,
            conserved=conserved,
            energy_terms=energy_terms,
        )

    def _open(self, simulation: Simulation, mark: Mark | None) -> GrowingFile:
        flexible = bool(simulation.barostat and simulation.barostat.flexible)
        self._rows = LogRows(simulation, [*self._chosen, box_columns(angles=flexible)])
        self._log = LogWriter(self.path, self._rows.extra, resume=mark)
        return self._log

    def _write(self, simulation: Simulation) -> None:
        self._log.write(self._rows.row())


class TrajectoryReporter(FileReporter):
    """Writes frames with whole molecules. Each reaches the file at once, so nothing needs closing.

    Args:
        path: A new .xtc, .dcd or .trr file, unless a `CheckpointReporter` resumes it.
        every: The steps between frames.
        selection: The atoms to write, as text or as increasing indices. By default all. A
            selection by distance is made once, before the first step.
        velocities: Whether each frame has them too, which needs TRR.
        forces: Likewise.
        topology: A new PDB file for those atoms at the start, which analysis programs need beside
            the trajectory.
    """

    def __init__(
        self,
        path: PathLike,
        every: int,
        *,
        selection: str | ArrayLike | None = None,
        velocities: bool = False,
        forces: bool = False,
        topology: PathLike | None = None,
    ) -> None:
        super().__init__(path, every)
        if (velocities or forces) and self.path.suffix.lower() != ".trr":
            raise FileError(path, "only a .trr file holds velocities and forces")
        self._selection, self._topology = selection, topology
        self._velocities, self._forces = velocities, forces
        self._atoms: Indices | None = None

    def _open(self, simulation: Simulation, mark: Mark | None) -> GrowingFile:
        system, chosen = simulation.system, self._selection
        if self._atoms is None:
            found = simulation.select(chosen) if isinstance(chosen, str) else chosen
            self._atoms = atom_indices(
                range(system.atoms) if found is None else found, system.atoms
            )
        pdb = self._topology if mark is None else None
        if pdb:
            check_new_file(Path(pdb))
        self._writer = TrajectoryWriter(
            self.path, system.atoms, interval=self.every, selection=self._atoms, resume=mark
        )
        if pdb:
            names = (system.topology or Topology.generic(system.molecules)).subset(self._atoms)
            write_pdb(pdb, names, simulation.wrapped_positions[self._atoms], simulation.box)
        return self._writer

    def saved(self, simulation: Simulation) -> dict[str, Any]:
        saved = super().saved(simulation)
        if isinstance(self._selection, str) and needs_positions(self._selection):
            saved["atoms"] = np.asarray(self._atoms).tolist()
        return saved

    def restore(self, simulation: Simulation, saved: dict[str, Any]) -> None:
        self._atoms = np.array(saved["atoms"], np.int32) if "atoms" in saved else None
        super().restore(simulation, saved)

    def _write(self, simulation: Simulation) -> None:
        self._writer.write(*frame_of(simulation, self._velocities, self._forces))


class CheckpointReporter:
    """Saves a checkpoint, with how far the simulation's logs and trajectories have got.

    The one before is kept as `path`.previous. The first is saved before the first step.

    Args:
        path: A new file, unless `resume` is called.
        every: The steps between checkpoints.
    """

    def __init__(self, path: PathLike, every: int) -> None:
        self.path, self.every = Path(path), checked_count("report interval", every, least=1)
        self._started = False

    def resume(self, simulation: Simulation) -> bool:
        """Load the checkpoint if there is one, and cut the logs and trajectories back to it.

        Call it once `simulation` has its reporters. Each step is then in each file once.

        Returns:
            Whether there was a checkpoint.
        """
        previous = self.path.with_name(f"{self.path.name}.previous")
        if (file := next(filter(os.path.lexists, (self.path, previous)), None)) is None:
            return False
        saved = simulation.load_checkpoint(file).get("files", {})
        known = [(r, saved[key]) for key, r in self._files(simulation).items() if key in saved]
        for reporter, stored in known:
            check_mark(reporter.path, Mark(*stored["mark"]), header_size(reporter.path))
        for reporter, stored in known:
            reporter.restore(simulation, stored)
        self._started = True
        return True

    def before_steps(self, simulation: Simulation) -> None:
        """Save the first checkpoint, unless this is a resumed run."""
        if not self._started:
            if os.path.lexists(self.path):
                cause = "call the reporter's `resume` to go on from it, or choose another name"
                raise FileError(self.path, f"exists already; {cause}")
            self._save(simulation)

    def report(self, simulation: Simulation) -> None:
        """Save a checkpoint, after the records that are due at this step."""
        self.before_steps(simulation)
        for reporter in self._files(simulation).values():
            if simulation.step % reporter.every == 0:
                reporter.report(simulation)
        self._save(simulation)

    def _save(self, simulation: Simulation) -> None:
        reporters = self._files(simulation).items()
        files = {key: each.saved(simulation) for key, each in reporters}
        simulation.save_checkpoint(self.path, {"files": files})
        self._started = True

    def _files(self, simulation: Simulation) -> dict[str, FileReporter]:
        """By their paths from the checkpoint's folder, so that all may move together."""
        reporters = (each for each in simulation.reporters if isinstance(each, FileReporter))
        return {os.path.relpath(each.path, self.path.parent): each for each in reporters}

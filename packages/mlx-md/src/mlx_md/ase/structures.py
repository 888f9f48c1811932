"""Configurations as ASE's `Atoms`, and trajectories of them."""

import io

import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixBondLengths

from ..files import Input, Mark
from ..files.reading import FileError, PathLike
from ..files.writing import GrowingFile
from ..forces.ase_calculator import CalculatorForce
from ..model.arrays import Indices
from ..model.units import ANGSTROM, ASE_VELOCITY, EV
from ..reporting.reporters import FileReporter
from ..simulation import Simulation
from ..system import System

# ASE's arrays that no dynamics changes, and that a calculator reads.
_KEPT = "tags", "initial_charges", "initial_magmoms"


def shown_atoms(system: System) -> Indices:
    """Those that ASE sees: all but virtual sites."""
    return np.setdiff1d(np.arange(system.atoms, dtype=np.int32), system.site_atoms)


def to_ase(source: Simulation | Input, constraints: bool = True) -> Atoms:
    """The present configuration as an `ase.Atoms`, with masses and momenta and no calculator.

    Positions are unwrapped. Virtual sites are left out, and frozen atoms become `FixAtoms`. What
    `from_ase` made with a calculator has its tags, initial charges and magnetic moments again.

    Args:
        source: A simulation, or what `read_input` or `from_ase` returns.
        constraints: Whether the system's constraints become `FixBondLengths`, which ASE solves in
            Python whenever an atom is moved.
    """
    system, shown = source.system, shown_atoms(source.system)
    box = source.box if isinstance(source, Simulation) else system.box
    numbers = system.topology.atomic_numbers if system.topology else np.zeros(system.atoms, int)
    atoms = Atoms(
        numbers=numbers[shown],
        positions=source.positions[shown] / ANGSTROM,
        cell=None if box is None else box / ANGSTROM,
        pbc=system.periodic,
    )
    for force in system.forces:
        if isinstance(force, CalculatorForce) and len(force.atoms) == len(atoms):
            for name in filter(force.atoms.has, _KEPT):
                atoms.new_array(name, force.atoms.arrays[name])
    frozen = system.masses[shown] == 0
    atoms.set_masses(np.where(frozen, atoms.get_masses(), system.masses[shown]))
    if (velocities := source.velocities) is not None:
        atoms.set_velocities(velocities[shown] / ASE_VELOCITY)
    if constraints and len(system.constraint_pairs):
        pairs, lengths = np.searchsorted(shown, system.constraint_pairs), system.constraint_lengths
        atoms.constraints.append(FixBondLengths(pairs, bondlengths=lengths / ANGSTROM))
    if frozen.any():
        atoms.constraints.append(FixAtoms(mask=frozen))
    return atoms


class XYZReporter(FileReporter):
    """Writes extended XYZ, for `ase.io.read`. Each frame reaches the file at once.

    A frame is that of `to_ase`, with the potential energy, the forces, and in its `info` the "step"
    and the "time_ps".

    Args:
        path: A new .extxyz or .xyz file, unless a `CheckpointReporter` resumes it.
        every: The steps between frames.
    """

    def __init__(self, path: PathLike, every: int) -> None:
        super().__init__(path, every)
        if self.path.suffix not in (".extxyz", ".xyz"):
            raise FileError(path, "the name of an extended XYZ file must end in .extxyz or .xyz")

    def _open(self, simulation: Simulation, mark: Mark | None) -> GrowingFile:
        self._frames = _Frames(self.path, mark)
        return self._frames

    def _write(self, simulation: Simulation) -> None:
        atoms = to_ase(simulation, constraints=False)
        atoms.info.update(step=simulation.step, time_ps=simulation.time)
        forces = simulation.forces()[shown_atoms(simulation.system)] * (ANGSTROM / EV)
        energy = simulation.potential_energy() / EV
        atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=forces)
        self._frames.write(atoms)


class _Frames(GrowingFile):
    def write(self, atoms: Atoms) -> None:
        text = io.StringIO()
        ase.io.write(text, atoms, "extxyz")
        self._append(text.getvalue().encode())

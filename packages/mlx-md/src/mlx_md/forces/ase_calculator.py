"""An ASE calculator as a force on the host. ASE works in angstroms and eV."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..model.arrays import Floats, digest
from ..model.topology import atom_indices
from ..model.units import ANGSTROM, EV
from .host import contribution, positions_and_box
from .interface import Configuration, Contribution, Force, Setup, Wanted

# In nm. Moving a molecule back into the box changes its unwrapped positions by far less.
SAME_PLACE = 1e-11
# Configurations whose results are kept: a step's start and end, and a trial between them.
REMEMBERED = 3
# ASE's constraints that only add to the forces and the energy.
SPRINGS = ("Hookean", "ExternalForce")


@dataclass(frozen=True, eq=False)
class CalculatorForce:
    """The calculator of an ASE `Atoms` as a force, alone or beside others.

    It is called on the host, once for each set of positions. Its energy is the free energy if it
    gives one, as that is what its forces derive from.

    Args:
        atoms: With the calculator as its `calc`. The calculator is given a copy, with the
            simulation's unwrapped positions. If any `pbc` is set, they must be those of the system,
            and the copy gets the simulation's box. Otherwise it keeps its own cell.
        indices: (len(atoms),): the increasing indices of the system's atoms that these are. By
            default all.
        name: Of its force group and energy term.
        holds_center: Whether to take the net force out, as ASE's `FixCom` needs.
    """

    atoms: Any
    indices: ArrayLike | None = None
    name: str = "ase"
    holds_center: bool = False

    def __post_init__(self) -> None:
        from ase.calculators.singlepoint import SinglePointCalculator

        calculator = self.atoms.calc
        if calculator is None:
            raise ValueError("the atoms have no calculator: assign one to atoms.calc")
        if isinstance(calculator, SinglePointCalculator):
            raise ValueError(
                "atoms.calc only holds stored results, as after ase.io.read: assign a calculator "
                "to it, or None"
            )
        for constraint in self.atoms.constraints:
            if (kind := type(constraint).__name__) not in SPRINGS:
                raise ValueError(f"a force cannot apply ASE's constraint {kind}")
        object.__setattr__(self, "atoms", _copied(self.atoms))

    def build(self, setup: Setup) -> Force:
        """The force in a simulation."""
        return _Calculated(self, setup)


@dataclass
class _Results:
    positions: Floats
    box: Floats
    forces: Floats | None = None
    energy: float | None = None
    virial: Floats | None = None


class _Calculated(Force):
    on_host = sees_images = True

    def __init__(self, description: CalculatorForce, setup: Setup) -> None:
        system, atoms, given = setup.system, description.atoms, description.indices
        self.name, self._atoms = description.name, _copied(atoms)
        self._rows = np.arange(system.atoms) if given is None else atom_indices(given, system.atoms)
        if len(self._rows) != len(atoms):
            raise ValueError(f"'{self.name}' has {len(atoms)} atoms, not {len(self._rows)}")
        if atoms.pbc.any() and tuple(atoms.pbc) != system.periodic:
            raise ValueError(
                f"the atoms of '{self.name}' have pbc={atoms.pbc.tolist()}, and the system has "
                f"{list(system.periodic)}"
            )
        self.conserves_momentum, self._masses = description.holds_center, system.masses[self._rows]
        self.fingerprint = digest(np.column_stack([self._rows, atoms.numbers]))
        self._known: deque[_Results] = deque(maxlen=REMEMBERED)

    def difference(self, parameters: Any) -> str:
        return "they are of other atoms or elements"

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        positions, box = positions_and_box(at)
        found, atoms = self._results_at(positions[self._rows], box), self._atoms
        atoms.positions = found.positions / ANGSTROM
        if periodic := atoms.pbc.any():
            atoms.cell = found.box / ANGSTROM
        # A calculator that is asked for one of these usually finds the later ones too.
        if wanted.virial and periodic and found.virial is None:
            found.virial = -EV * atoms.get_volume() * self._stress()
        if found.forces is None:
            found.forces = self._forces()
        if wanted.energies and found.energy is None:
            found.energy = self._energy()
        forces = np.zeros_like(positions)
        forces[self._rows] = found.forces
        virial = positions.T @ forces if found.virial is None else found.virial
        return contribution(forces, found.energy or 0.0, virial)

    def _results_at(self, positions: Floats, box: Floats) -> _Results:
        """A report, a new list or a rejected move asks again for what a step has computed."""
        for known in reversed(self._known):
            same_box = np.array_equal(known.box, box)
            if same_box and np.abs(known.positions - positions).max() < SAME_PLACE:
                return known
        self._known.append(_Results(positions, box))
        return self._known[-1]

    def _forces(self) -> Floats:
        forces = np.asarray(self._atoms.get_forces(), np.float64) * (EV / ANGSTROM)
        if forces.shape != (shape := (len(self._rows), 3)):
            raise ValueError(f"the forces of '{self.name}' have shape {forces.shape}, not {shape}")
        if self.conserves_momentum:
            forces -= np.outer(self._masses / self._masses.sum(), forces.sum(axis=0))
        return forces

    def _energy(self) -> float:
        energy = self._atoms.get_potential_energy()
        results = getattr(self._atoms.calc, "results", {})
        if results.get("free_energy") is not None:
            energy = energy + (results["free_energy"] - results["energy"])
        return EV * np.asarray(energy, np.float64).item()

    def _stress(self) -> Floats:
        try:
            return np.asarray(self._atoms.get_stress(voigt=False), np.float64)
        except NotImplementedError:
            raise ValueError(
                f"the calculator of '{self.name}' gives no stress, which the pressure needs"
            ) from None


def _copied(atoms: Any) -> Any:
    """With the same calculator."""
    copy = atoms.copy()
    copy.calc = atoms.calc
    return copy

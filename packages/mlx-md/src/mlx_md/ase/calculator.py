"""A system's force field as an ASE calculator."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators import calculator
from ase.stress import full_3x3_to_voigt_6_stress

from ..dynamics.integrators import Verlet
from ..dynamics.pressure import atomic_virial
from ..engine.restraints import GivenRestraints
from ..forces.interface import Description
from ..forces.transfer import as_numpy
from ..model.units import ANGSTROM, EV
from ..simulation import Simulation
from ..system import System
from .structures import shown_atoms


class Calculator(calculator.Calculator):
    """Gives ASE the energy, the forces and, if there is a box, the stress of a system.

    The `Atoms` must be the system's, in its order and without virtual sites, as `to_ase` makes
    them. They may be wrapped. The system's constraints exert no force here: they are ASE's to hold.

    Args:
        system: The force field.
        custom_forces: Further forces, as a `Simulation` takes them.
        restraints: Likewise.
        parameters: Values of the forces' named parameters. ASE's `set` changes them.
    """

    discard_results_on_any_change = True

    def __init__(
        self,
        system: System,
        custom_forces: Iterable[Description] = (),
        restraints: GivenRestraints = None,
        **parameters: Any,
    ) -> None:
        if not isinstance(system, System):
            raise ValueError(f"the system must be an mlx_md.System, not {type(system).__name__}")
        super().__init__()  # type: ignore[no-untyped-call]
        self.set(**parameters)  # type: ignore[no-untyped-call]
        self.implemented_properties = ["energy", "free_energy", "forces"]
        if system.box is not None:
            self.implemented_properties.append("stress")
        self._system, self._shown = system, shown_atoms(system)
        self._custom_forces, self._restraints = tuple(custom_forces), restraints
        self._simulation: Simulation | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes a simulation of its own."""
        return vars(self) | {"_simulation": None}

    def _get_name(self) -> str:
        return "mlx-md"

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = tuple(calculator.all_changes),
    ) -> None:
        """Fill `results`, in eV and angstroms. ASE calls this."""
        super().calculate(atoms, properties, system_changes)  # type: ignore[no-untyped-call]
        if system_changes or not self.results or self._simulation is None:
            self.results = {}
            self._simulation = simulation = self._placed(self.atoms)
            for name, value in self.parameters.items():
                simulation.parameters[name] = value
            energy = simulation.potential_energy() / EV
            forces = simulation.forces()[self._shown] * (ANGSTROM / EV)
            self.results = {"energy": energy, "free_energy": energy, "forces": forces}
        if "stress" in properties:
            virial = as_numpy(atomic_virial(self._simulation.engine.measured().state.lazy))
            stress = -virial / EV / (self._simulation.volume() / ANGSTROM**3)
            self.results["stress"] = full_3x3_to_voigt_6_stress(stress)

    def _placed(self, atoms: Any) -> Simulation:
        self._check(atoms)
        positions = np.zeros((self._system.atoms, 3))  # virtual sites are placed
        positions[self._shown] = ANGSTROM * atoms.positions
        box = self._system.box
        if box is not None:  # an open axis may have no vector
            box = np.where(atoms.cell.array.any(axis=1)[:, None], ANGSTROM * atoms.cell.array, box)
        if self._simulation is None:
            forces, restraints = self._custom_forces, self._restraints
            return Simulation(
                self._system,
                Verlet(0.001),
                positions,
                box=box,
                custom_forces=forces,
                restraints=restraints,
            )
        self._simulation.set_positions(positions, box)
        return self._simulation

    def _check(self, atoms: Any) -> None:
        system = self._system
        if len(atoms) != len(self._shown):
            raise ValueError(
                f"there are {len(atoms)} atoms, and the system has {len(self._shown)} beside any "
                "virtual sites"
            )
        if tuple(atoms.pbc) != system.periodic:
            raise ValueError(f"pbc is {atoms.pbc.tolist()}, and must be {list(system.periodic)}")
        if not atoms.cell.lengths()[atoms.pbc].all():
            raise ValueError("the atoms have no cell, and the system is periodic")
        if system.topology is not None:
            own = system.topology.atomic_numbers[self._shown]
            if (differs := (own != atoms.numbers) & (own > 0)).any():
                atom = differs.argmax()
                raise ValueError(
                    f"atom {atom} has the atomic number {atoms.numbers[atom]}, and in the system "
                    f"{own[atom]}"
                )

"""The states in which a solute's interactions with all else are switched off, one after another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from ..forces.bias.description import Bias
from ..forces.bias.force import STRENGTH
from ..forces.expression.hbonds import CustomHbondForce
from ..forces.force_field import ForceField
from ..forces.implicit.description import CustomGBForce
from ..forces.interface import Description
from ..forces.pairs.description import CustomNonbondedForce
from ..forces.restraints.sets import atoms_of
from ..model.arrays import Floats
from ..system import System
from ..system.decoupling import COULOMB_LAMBDA, LENNARD_JONES_LAMBDA, decoupled
from .boresch import Boresch
from .method import MOST_STATES, Method, as_group, check_distance, reduced_columns, set_numbers

# Closest where dU/dlambda varies most for a small molecule, so that neighbors overlap about alike.
COULOMB = (1, 0.84, 0.67, 0.48, 0.26, 0)
LENNARD_JONES = (1, 0.86, 0.72, 0.6, 0.5, 0.42, 0.35, 0.3, 0.25, 0.2, 0.15, 0.085, 0)
RESTRAINTS = (0, 0.02, 0.08, 0.25, 0.55, 1)
_LAMBDAS = "_lambdas"
_NAMES = COULOMB_LAMBDA, LENNARD_JONES_LAMBDA, STRENGTH


@dataclass(frozen=True)
class Decoupling(Method):
    """Switches a solute off: first any restraints come on, then its charges go, and then its
    Lennard-Jones terms, with a soft core. Its own interactions stay as they are in vacuum.

    Args:
        solute: A selection, or indices, of whole molecules with no net charge.
        coulomb: The factors on its charges, falling from 1 to 0.
        lennard_jones: The lambdas of its Lennard-Jones terms, falling from 1 to 0.
        boresch: Restraints that hold a ligand at its site.
        restraints: The factors on those, rising to 1.
    """

    solute: str | Sequence[int]
    coulomb: Sequence[float] = COULOMB
    lennard_jones: Sequence[float] = LENNARD_JONES
    boresch: Boresch | None = None
    restraints: Sequence[float] = RESTRAINTS

    def __post_init__(self) -> None:
        object.__setattr__(self, "solute", as_group(self.solute))
        for name in "coulomb", "lennard_jones", "restraints":
            set_numbers(self, name, 0, 1)
            values, rising = getattr(self, name), name == "restraints"
            ends = values[-1:] == (1,) if rising else values[:1] + values[-1:] == (1, 0)
            if not (ends and (np.diff(values) * (1 if rising else -1) > 0).all()):
                way = "rise to 1" if rising else "fall from 1 to 0"
                raise ValueError(f"the lambdas of {name} must {way}, unlike {list(values)}")
        if self.boresch is None and self.restraints != RESTRAINTS:
            raise ValueError("lambdas of restraints need Boresch restraints")
        if self.states > MOST_STATES:
            raise ValueError(f"there can be at most {MOST_STATES} states, not {self.states}")

    @property
    def lambdas(self) -> Floats:
        """(states, 3) those of Coulomb, Lennard-Jones and the restraints."""
        rows = [(1.0, 1.0, each) for each in self.restraints[:-1] if self.boresch]
        rows += [(each, 1, 1) for each in self.coulomb[:-1]]
        return np.array(rows + [(0, each, 1) for each in self.lennard_jones])

    @property
    def states(self) -> int:
        """From the coupled one to the decoupled."""
        return len(self.lambdas)

    @property
    def forces(self) -> tuple[Description, ...]:
        return (Bias(self.boresch.wells),) if self.boresch else ()

    @property
    def columns(self) -> tuple[str, ...]:
        slopes = (f"du_d{name}" for name in _NAMES[: 3 if self.boresch else 2])
        return *reduced_columns(self.states), *slopes

    @property
    def rows(self) -> int:
        return self.states + (len(self.boresch.wells) + 1 if self.boresch else 0)

    def prepared(self, system: System) -> System:
        """`system` with the parameters "lambda_coulomb" and "lambda_lennard_jones", both 1."""
        for force in system.forces:
            if isinstance(force, CustomNonbondedForce | CustomGBForce | CustomHbondForce):
                kind = type(force).__name__
                raise ValueError(f"a system with a {kind} cannot be decoupled, as that would stay")
        solute = atoms_of(self.solute, system)
        if self.boresch:
            own = np.isin(atoms_of(self.boresch.atoms, system), solute)
            if own[: len(own) // 2].any() or not own[len(own) // 2 :].all():
                raise ValueError("Boresch's atoms must be the receptor's first, then the ligand's")
            check_distance(self.boresch.centers[0], system)
        return decoupled(system, solute)

    def parameters(self, state: int) -> Mapping[str, Any]:
        """The lambdas of this state, for `simulation.parameters.update`."""
        names = _NAMES[: 3 if self.boresch else 2]
        return dict(zip(names, self.lambdas[state].tolist(), strict=False))

    def constants(self) -> Mapping[str, Any]:
        return {_LAMBDAS: np.pad(self.lambdas, [(0, 0), (0, 1)])}

    def measure(
        self, field: ForceField, near_box: mx.array, box: mx.array, constants: Mapping[str, Any]
    ) -> mx.array:
        forces: Any = field.forces
        lambdas, mesh = constants[_LAMBDAS], forces.get("mesh")
        energies: mx.array = forces["direct"].solute_energies(near_box, box, lambdas, mesh)
        if self.boresch is None:
            return energies
        return mx.concatenate([energies, forces["bias"].values(near_box, box)])

    def values(self, recorded: Floats, states: NDArray[np.int64], kt: float) -> Floats:
        lambdas = self.lambdas
        energies, slopes = recorded[:, : len(lambdas), 0], recorded[range(len(states)), states, 1:3]
        if self.boresch:
            coordinates = recorded[:, len(lambdas) : -1, 0].T
            held = sum(w.energy(x) for w, x in zip(self.boresch.wells, coordinates, strict=True))
            energies, slopes = energies + np.outer(held, lambdas[:, 2]), np.c_[slopes, held]
        return np.column_stack([energies / kt, slopes])

    def describe(self) -> list[str]:
        def listed(values: Sequence[float]) -> str:
            return " ".join(f"{value:g}" for value in values)

        solute = self.solute if isinstance(self.solute, str) else f"{len(self.solute)} atoms"
        lines = [f"decoupling of {solute} in {self.states} states"]
        if self.boresch:
            lines += [f"restraints {listed(self.restraints)}", self.boresch.describe()]
        return [
            *lines,
            f"charges {listed(self.coulomb)}",
            f"Lennard-Jones {listed(self.lennard_jones)}",
        ]

"""The states in which a solute's interactions with all else are switched off, one after another."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..dynamics.integrators import VelocityRescale
from ..forces.bias.description import Bias
from ..forces.bias.force import STRENGTH
from ..forces.expression.hbonds import CustomHbondForce
from ..forces.force_field import ForceField
from ..forces.implicit.description import CustomGBForce
from ..forces.interface import Description
from ..forces.pairs.description import CustomNonbondedForce
from ..forces.restraints.sets import atoms_of
from ..model import units
from ..model.arrays import Floats, Indices, atom_vectors
from ..model.box import standard_form
from ..simulation import Simulation
from ..system import System
from ..system.decoupling import COULOMB_LAMBDA, LENNARD_JONES_LAMBDA, check_solute, decoupled
from ..system.hydrogen_mass import HEAVIEST_HYDROGEN
from .boresch import Boresch
from .method import MOST_STATES, Method, as_group, check_distance, reduced_columns, set_numbers

# Closest where dU/dlambda varies most for a small molecule, so that neighbors overlap about alike.
COULOMB = (1, 0.84, 0.67, 0.48, 0.26, 0)
LENNARD_JONES = (1, 0.86, 0.72, 0.6, 0.5, 0.42, 0.35, 0.3, 0.25, 0.2, 0.15, 0.085, 0)
RESTRAINTS = (0, 0.02, 0.08, 0.25, 0.55, 1)
# Those do for a solute with so many heavy atoms, whose charges polarize water by so many kJ/mol.
# The spread of dU/dlambda grows as the root of either, and so must the number of states.
SMALL_HEAVY_ATOMS, SMALL_POLARIZATION = 30, 80.0
BORN_RADIUS = 0.2  # nm, of every atom, for a rough value of that energy
_LAMBDAS = "_lambdas"
_NAMES = COULOMB_LAMBDA, LENNARD_JONES_LAMBDA, STRENGTH


@dataclass(frozen=True)
class Decoupling(Method):
    """Switches a solute off: first any restraints come on, then its charges go, and then its
    Lennard-Jones terms, with a soft core. Its own interactions stay as they are in vacuum.

    The default lambdas suit a small molecule, and `for_solute` chooses them for any.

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

    @classmethod
    def for_solute(
        cls, system: System, positions: ArrayLike, solute: str | Sequence[int], **fields: Any
    ) -> Self:
        """With as many lambdas as this solute needs: more for a large or a very polar one.

        Args:
            system: As it was read.
            positions: (atoms, 3) in nm, with whole molecules.
            solute: A selection, or indices.
            **fields: Those of a `Decoupling`, which replace what would be chosen.
        """
        atoms = np.unique(atoms_of(solute, system))
        nonbonded = check_solute(system, atoms)
        x = atom_vectors(positions, "positions", system.atoms)
        _check_room(system, x, system.box, atoms)
        energy = _polarization(x[atoms], nonbonded.charges[atoms], system.molecules[atoms])
        energy /= nonbonded.epsilon_r
        heavy = int((system.masses[atoms] > HEAVIEST_HYDROGEN).sum())
        chosen: dict[str, Any] = {
            "coulomb": _refined(COULOMB, energy / SMALL_POLARIZATION) if energy else (1, 0),
            "lennard_jones": _refined(LENNARD_JONES, heavy / SMALL_HEAVY_ATOMS),
        }
        return cls(solute, **chosen | fields)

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

    def check(self, simulation: Simulation) -> None:
        super().check(simulation)
        if isinstance(simulation.integrator, VelocityRescale):
            raise ValueError(
                "a decoupling needs the Langevin integrator, as rescaling all velocities alike "
                "does not hold a decoupled molecule at the temperature"
            )
        system = simulation.system
        _check_room(system, simulation.positions, simulation.box, atoms_of(self.solute, system))
        if self.boresch:
            self.boresch.check(simulation)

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


def _check_room(system: System, positions: Floats, box: Floats | None, atoms: Indices) -> None:
    """The pairs within a decoupled molecule are excluded in every periodic image."""
    if box is None:
        return
    (cell, rotation), molecules = standard_form(box), system.molecules[atoms]
    x = positions[atoms] @ rotation
    within = (x[:, None] - x)[molecules[:, None] == molecules]
    shifts = (np.indices((3, 3, 3)).reshape(3, -1).T[:13] - 1) @ cell  # one of each opposite two
    if (gap := min(np.linalg.norm(within + each, axis=1).min() for each in shifts)) < system.cutoff:
        raise ValueError(
            f"the solute is {gap:.2f} nm from its own periodic image, which is within the cutoff "
            f"of {system.cutoff:g} nm: put it in a larger box"
        )


def _polarization(x: Floats, charges: Floats, molecules: Indices) -> float:
    """The generalized Born energy of each molecule alone in a conductor, summed, in kJ/mol."""
    r2 = np.square(x[:, None] - x).sum(axis=2) / BORN_RADIUS**2
    weights = (molecules[:, None] == molecules) / np.sqrt(r2 + np.exp(-r2 / 4))
    return float(units.COULOMB / (2 * BORN_RADIUS) * abs(charges @ weights @ charges))


def _refined(lambdas: Sequence[float], variance: float) -> list[float]:
    """Spaced alike, for `variance` times that of dU/dlambda which they suit. Never fewer."""
    steps = len(lambdas) - 1
    places = np.linspace(0, steps, math.ceil(steps * math.sqrt(max(variance, 1))) + 1)
    values: list[float] = np.interp(places, range(steps + 1), lambdas).round(3).tolist()
    return values

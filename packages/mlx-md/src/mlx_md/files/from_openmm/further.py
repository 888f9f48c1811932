"""The forces of an OpenMM System that become entries of `System.forces`, and what is refused."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ...expressions import ExpressionError
from ...forces.expression.collective import CustomCVForce, NonbondedVariable
from ...forces.expression.listed import CustomBondForce
from ...model.arrays import Indices
from ...terms import Pairs
from . import expressions
from .bonded import NOUNS, read_bonded
from .custom_nonbonded import read_custom_nonbonded
from .implicit import read_custom_gb, read_gbsa_obc
from .nonbonded import read_nonbonded
from .reading import UnsupportedError, label_of, refusal

# Our own forces and energy terms have these names.
_RESERVED = """direct mesh bonded restraints distance_restraints dihedral_restraints
    bonds angles torsions impropers cmap pairs_14 exclusion_correction lj_exclusion_correction
    coulomb_direct coulomb_reciprocal lennard_jones lj_reciprocal dispersion_correction
    periodic_bonded"""
_POLARIZABLE = "Amoeba", "Drude", "Hippo"

# By class, what makes an entry of `System.forces` with the given name, or None of an empty force.
Readers = Mapping[str, Callable[[Any, str], Any]]


def _read_fixed(force: Any, name: str) -> Any:
    periodic = force.usesPeriodicBoundaryConditions()
    return expressions.as_expression(read_bonded(force), name, periodic)


def _read_variable(force: Any, name: str, readers: Readers) -> Any:
    if type(force).__name__ != "NonbondedForce":
        return read_force(force, name, readers)
    periodic = force.usesPeriodicBoundaryConditions()
    (nonbonded,), *pairs = read_nonbonded([force], [], force.getNumParticles(), periodic)
    return NonbondedVariable(nonbonded, Pairs.joined(itertools.chain(*pairs)))


def linked_atoms(description: Any, bonds: bool = True) -> list[Indices]:
    """The atoms that it puts into one molecule, which only bonds and exclusions do."""
    if isinstance(description, CustomCVForce):
        return [own for each in description.variables.values() for own in linked_atoms(each, False)]
    if isinstance(description, NonbondedVariable):
        return [description.nonbonded.exclusions]
    return [description.atoms] if bonds and isinstance(description, CustomBondForce) else []


READERS: Readers = {
    **dict.fromkeys(NOUNS, _read_fixed),
    **dict.fromkeys(expressions.LISTED, expressions.read_listed),
    "CustomCentroidBondForce": expressions.read_centroids,
    "CustomHbondForce": expressions.read_hbonds,
    "RMSDForce": expressions.read_rmsd,
    "RGForce": expressions.read_gyration,
    "CustomNonbondedForce": read_custom_nonbonded,
    "CustomGBForce": read_custom_gb,
    "GBSAOBCForce": read_gbsa_obc,
}


def read_force(force: Any, name: str, readers: Readers = READERS) -> Any:
    """The description of a force by itself."""
    kind = type(force).__name__
    if "Barostat" in kind or "Thermostat" in kind:
        raise refusal(force, "as a force: remove it, and give its settings to the simulation")
    if kind.startswith(_POLARIZABLE):
        raise refusal(force, "as it belongs to a polarizable model")
    variable = functools.partial(_read_variable, readers=readers)
    known: Readers = {
        "CustomCVForce": functools.partial(expressions.read_variables, read=variable),
        **readers,
    }
    if kind not in known:
        raise refusal(force, "as a force of its own" if kind == "NonbondedForce" else "")
    try:
        return known[kind](force, name)
    except ExpressionError as error:
        raise ExpressionError(f"{label_of(force)}: {error}") from None


def unique_names(forces: Iterable[Any]) -> list[str]:
    """OpenMM's names, with a number after one that is taken."""
    names, taken, counts = [], set(_RESERVED.split()), dict[str, int]()
    for force in forces:
        name = given = force.getName() or type(force).__name__
        while name in taken:
            counts[given] = counts.get(given, 1) + 1
            name = f"{given} {counts[given]}"
        taken.add(name)
        names.append(name)
    return names


def check_defaults(descriptions: Iterable[Any]) -> None:
    """Forces share a global parameter by its name, so as in OpenMM they must agree on it."""
    defaults: dict[str, float] = {}
    for description in descriptions:
        for name, value in getattr(description, "parameters", {}).items():
            if defaults.setdefault(name, value) != value:
                raise ValueError(
                    f"the global parameter '{name}' has two defaults, {defaults[name]} and {value}"
                )


class Refusals:
    """Gathers every cause, so that a user need not find them one by one."""

    def __init__(self) -> None:
        self._causes: list[str] = []

    @contextlib.contextmanager
    def gathering(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            self._causes.append(str(error))

    def raise_any(self) -> None:
        if self._causes:
            raise UnsupportedError(";\n".join(dict.fromkeys(self._causes)))

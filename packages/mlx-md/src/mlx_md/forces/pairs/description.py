"""What users write: an energy for each pair of atoms, and what its kin share with it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from ...expressions import Node, TabulatedFunction, parse
from ...model.arrays import Floats, Indices, indices, pair_keys, pairs_of, read_only
from ...model.units import has_unit, in_units
from ...selection import select
from ...system import System
from ..interface import Force, Setup
from .force import PairForce, Scope
from .graphs import DISTANCE, of_atom, on_side
from .groups import Groups
from .model import PairModel, shared, table_name


@dataclass(frozen=True, eq=False, kw_only=True)
class OverPairs:
    """The fields of `CustomNonbondedForce` that `CustomGBForce` has too."""

    per_atom: Mapping[str, Any] = field(default_factory=dict)
    parameters: Mapping[str, float] = field(default_factory=dict)
    functions: Mapping[str, TabulatedFunction] = field(default_factory=dict)
    cutoff: float | None = None
    periodic: bool | None = None
    exclusions: Any = None
    name: str = ""

    def __post_init__(self) -> None:
        def keep(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        keep("name", self.name or type(self).__name__)
        keep("per_atom", {k: _numbers(k, value, 1) for k, value in self.per_atom.items()})
        keep("parameters", {k: float(_numbers(k, v, 0)) for k, v in self.parameters.items()})
        keep("functions", dict(self.functions))
        keep("cutoff", in_units(self.cutoff, "nm"))
        for name, function in self.functions.items():
            if not isinstance(function, TabulatedFunction):
                raise ValueError(f"the function '{name}' must be an mlx_md.TabulatedFunction")
        if self.cutoff is not None and not self.cutoff > 0:
            raise ValueError(f"the cutoff of '{self.name}' must be positive, not {self.cutoff}")
        if self.exclusions is not None:
            indices(self, "exclusions", (None, 2))
        self.model()  # so that a mistake is reported where it is made

    def model(self) -> PairModel:
        """Its energy, as graphs."""
        raise NotImplementedError

    def parsed(self, text: str, of_atoms: Mapping[str, Node], pair: bool) -> Node:
        """An expression of one atom or of a pair, whose atoms have `of_atoms` beside `per_atom`."""
        names = {name: of_atom(f"{name}[]") for name in self.per_atom} | dict(of_atoms)
        if pair:
            names = {f"{k}{side}": on_side(v, side) for k, v in names.items() for side in (1, 2)}
            names["r"] = DISTANCE
        functions = {
            name: function.function(table_name(k))
            for k, (name, function) in enumerate(self.functions.items())
        }
        return parse(text, {name: shared(name) for name in self.parameters} | names, functions)

    def values_in(self, system: System) -> dict[str, Floats]:
        """`per_atom`, with a value for each of the system's atoms."""
        for name, values in self.per_atom.items():
            if values.ndim and len(values) != system.atoms:
                raise ValueError(
                    f"'{self.name}' has {len(values)} values of '{name}', but the system has "
                    f"{system.atoms} atoms"
                )
        return {k: np.broadcast_to(values, system.atoms) for k, values in self.per_atom.items()}

    def scope_in(self, system: System) -> Scope:
        """Which pairs it acts on, with what was left to the system filled in."""
        own, cutoff = system.nonbonded, self.cutoff
        if cutoff is None:
            cutoff = own.cutoff if own else math.inf
        periodic = self.periodic
        if periodic is None:
            periodic = system.box is not None and cutoff < math.inf
        if periodic and (system.box is None or cutoff == math.inf):
            raise ValueError(f"'{self.name}' is periodic, and so needs a box and a cutoff")
        excluded = self.exclusions
        if excluded is None:
            excluded = own.exclusions if own else np.empty((0, 2), np.int32)
        self._check_atoms(excluded, system)
        excluded = pairs_of(np.unique(pair_keys(excluded[excluded[:, 0] != excluded[:, 1]])))
        return Scope(float(cutoff), bool(periodic), excluded)

    def _check_atoms(self, atoms: Indices, system: System) -> None:
        if len(absent := atoms[(atoms < 0) | (atoms >= system.atoms)]):
            raise ValueError(
                f"'{self.name}' names atom {absent[0]}, but the system has {system.atoms} atoms"
            )

    def build(self, setup: Setup) -> Force:
        """The force on MLX's default device."""
        values = self.values_in(setup.system)
        given = {f"{name}[]": each for name, each in values.items()}
        tables = {f"{name}()": each.coefficients for name, each in self.functions.items()}
        scope = self.scope_in(setup.system)
        return PairForce(self.name, self.model(), scope, given, self.parameters, tables, setup)


@dataclass(frozen=True, eq=False)
class CustomNonbondedForce(OverPairs):
    """An energy for each pair of atoms, as OpenMM's force of this name. See docs/pairs.md.

    Attributes:
        expression: The energy in kJ/mol, of the distance `r` in nm. A value "q" of the two atoms is
            `q1` and `q2`. Atom 1 is the lower, or the one from the first set of `between`.
        per_atom: Values by name, each (atoms,) or one number for all. The simulation's parameter
            "q[]" holds those of "q".
        parameters: Numbers by name, which become parameters of the simulation.
        functions: Tabulated functions by name.
        cutoff: In nm, or `math.inf` for none. By default it is that of the system's `nonbonded`.
        periodic: Whether distances are to the nearest image. By default they are, if there is a box
            and a cutoff.
        exclusions: (pairs, 2) the pairs that are left out. By default they are those of the
            system's `nonbonded`.
        name: Of its energy and its force group. By default its class's.
        computed: Further values of an atom by name, as expressions of its own and of parameters.
        between: If given, it acts only between the two sets of atoms of each (first, second) of
            these. A set is a selection or indices. A pair counts once for each that has it.
        switch: The distance in nm from which the energy is switched off.
        tail_correction: Whether to add the energy that the cutoff and the switch leave out, for a
            uniform fluid. It needs a periodic box.
    """

    expression: str
    _: KW_ONLY
    computed: Mapping[str, str] = field(default_factory=dict)
    between: Sequence[tuple[Any, Any]] = ()
    switch: float | None = None
    tail_correction: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "computed", dict(self.computed))
        object.__setattr__(self, "switch", in_units(self.switch, "nm"))
        if any(isinstance(sets, str) or len(sets) != 2 for sets in self.between):
            raise ValueError("between takes a list of (first, second), each a set of atoms")
        between = tuple((_atom_set(first), _atom_set(second)) for first, second in self.between)
        object.__setattr__(self, "between", between)
        super().__post_init__()

    def model(self) -> PairModel:
        """Its energy, as graphs."""
        computed: dict[str, Node] = {}
        for name, text in self.computed.items():
            computed[name] = self.parsed(text, computed, pair=False)
        return PairModel(self.parsed(self.expression, computed, pair=True))

    def scope_in(self, system: System) -> Scope:
        """Which pairs it acts on, with what was left to the system filled in."""
        scope = super().scope_in(system)
        if self.switch is not None and not 0 <= self.switch < scope.cutoff < math.inf:
            raise ValueError(
                f"the switch of '{self.name}' must start below a cutoff, but is at {self.switch} "
                f"nm with a cutoff of {scope.cutoff} nm"
            )
        if self.tail_correction and not scope.periodic:
            raise ValueError(f"the tail correction of '{self.name}' needs a periodic box")
        groups: Groups = [(self._atoms(a, system), self._atoms(b, system)) for a, b in self.between]
        return scope._replace(groups=groups, switch=self.switch, tail=self.tail_correction)

    def _atoms(self, atoms: Any, system: System) -> Indices:
        if isinstance(atoms, str):
            if system.topology is None:
                raise ValueError("selecting atoms by text needs a system with a topology")
            atoms = select(system.topology, atoms)
        self._check_atoms(atoms, system)
        unique: Indices = np.unique(atoms)
        return unique


def _numbers(name: str, given: Any, axes: int) -> Floats:
    values = np.asarray(None if has_unit(given) else given)
    if values.dtype.kind not in "biuf" or values.ndim > axes or not np.isfinite(values).all():
        what = "finite numbers, one for each atom" if axes else "a finite number"
        raise ValueError(f"'{name}' must be {what}, with no unit")
    return read_only(values, np.float64)


def _atom_set(given: str | Iterable[int]) -> str | Indices:
    if isinstance(given, str):
        return given
    atoms = np.asarray(sorted(given) if isinstance(given, set | frozenset) else given)
    if atoms.ndim != 1 or (atoms.size and (atoms.dtype.kind not in "iu" or atoms.max() >= 2**31)):
        raise ValueError("a set of atoms must be a selection, or a list of indices")
    return read_only(atoms, np.int32)

"""What the descriptions of all expression forces share: fields, checks and choices of atoms."""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...expressions import Function, Node, TabulatedFunction, parse, variable
from ...model.arrays import Floats, Indices
from ...model.units import has_unit
from ...selection import select
from ...system import System


@dataclass(frozen=True, eq=False)
class ExpressionForce:
    """An energy in kJ/mol, from lengths in nm and angles in radians.

    Attributes:
        expression: In OpenMM's language.
        parameters: The first value of each global parameter.
        functions: Tabulated functions by name.
        name: Of its force group and its energy term. By default its class's.
    """

    expression: str
    _: KW_ONLY
    parameters: Mapping[str, float] = field(default_factory=dict)
    functions: Mapping[str, TabulatedFunction] = field(default_factory=dict)
    name: str = ""

    def __post_init__(self) -> None:
        self._set(name=self.name or type(self).__name__)
        numbers = {k: self._numbers(k, v) for k, v in self.parameters.items()}
        for name, value in numbers.items():
            if value.ndim:
                raise ValueError(f"the global parameter '{name}' must be one number")
        for name, function in self.functions.items():
            if not isinstance(function, TabulatedFunction):
                raise ValueError(f"the function '{name}' must be an mlx_md.TabulatedFunction")
        self._set(parameters=MappingProxyType({k: float(v) for k, v in numbers.items()}))
        self._set(functions=MappingProxyType(dict(self.functions)))

    def __reduce__(self) -> tuple[Any, ...]:
        """For `copy` and `pickle`, which do not take the read-only mappings."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        plain: Any = {k: dict(v) if isinstance(v, Mapping) else v for k, v in values.items()}
        return functools.partial(type(self), **plain), ()

    def __copy__(self) -> "ExpressionForce":
        return self

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _numbers(self, name: str, values: ArrayLike) -> Floats:
        if has_unit(values):
            raise ValueError(f"'{name}' must not carry a unit: give it in nm, kJ/mol and radians")
        array = np.array(values, np.float64)
        if array.ndim > 1 or not np.isfinite(array).all():
            raise ValueError(f"'{name}' of {self.name} must be a finite number, or a list of them")
        array.flags.writeable = False
        return array

    def _columns(self, values: Mapping[str, ArrayLike]) -> Mapping[str, Floats]:
        return MappingProxyType({name: self._numbers(name, v) for name, v in values.items()})

    def _filled(self, columns: Mapping[str, Any], count: int) -> dict[str, Floats]:
        """With a number for each of `count` terms."""
        for name, values in columns.items():
            if values.shape not in ((), (count,)):
                raise ValueError(f"'{name}' of {self.name} has {len(values)} values, not {count}")
        return {name: np.broadcast_to(values, count) for name, values in columns.items()}

    def parsed(
        self, own: Mapping[str, Node], others: Iterable[str], functions: Mapping[str, Function] = {}
    ) -> Node:
        """The graph, with the class's `own` variables and `functions`, and `others` by name."""
        names = dict(own)
        for name in (*self.parameters, *others):
            if name in names:
                raise ValueError(f"the name '{name}' has two meanings in {self.name}")
            names[name] = variable(name)
        tables = {name: table.function(name) for name, table in self.functions.items()}
        return parse(self.expression, names, {**functions, **tables})


def frozen_atoms(atoms: Any) -> Any:
    """A selection as it is, indices as a read-only array, and a mixture as nested tuples."""
    if isinstance(atoms, str):
        return atoms
    if not (isinstance(atoms, np.ndarray) and atoms.dtype.kind in "iu"):
        entries = np.array(atoms, dtype=object)
        if any(isinstance(entry, str) for entry in entries.flat):
            return tuple(map(frozen_atoms, atoms))
    indices = np.array(atoms)
    if indices.size and indices.dtype.kind not in "iu":
        raise ValueError("atoms must be given as selections or as integer indices")
    indices = indices.astype(np.int64)
    indices.flags.writeable = False
    return indices if indices.ndim else int(indices)


def as_rows(atoms: Any, width: int | None, what: str) -> Any:
    """Frozen, with a row for each term. One row may stand alone."""
    atoms = frozen_atoms(atoms)
    shape = np.shape(np.array(atoms, dtype=object) if isinstance(atoms, tuple) else atoms)
    if shape == (0,):
        return np.empty((0, width or 1), np.int64)
    if len(shape) not in (1, 2) or shape[-1] != (width or shape[-1] or math.inf):
        raise ValueError(f"{what} must have the shape (terms, {width or 'atoms'}), not {shape}")
    return atoms if len(shape) == 2 else frozen_atoms([atoms])


def selected(atoms: Any, system: System) -> Indices:
    """The indices that `frozen_atoms` stands for. Within a row, a selection is of one atom."""
    if isinstance(atoms, str):
        if system.topology is None:
            raise ValueError("selecting atoms by text needs a system with a topology")
        return select(system.topology, atoms)
    if isinstance(atoms, tuple):
        return np.array(
            [_one(e, system) if isinstance(e, str) else selected(e, system) for e in atoms]
        )
    indices = np.asarray(atoms)
    if len(absent := indices[(indices < 0) | (indices >= system.atoms)]):
        raise ValueError(
            f"a term names the particle {absent[0]}, but the system has {system.atoms}"
        )
    return indices


def _one(selection: str, system: System) -> int:
    atoms = selected(selection, system)
    if len(atoms) != 1:
        raise ValueError(f"the selection '{selection}' must match one atom, not {len(atoms)}")
    return int(atoms[0])

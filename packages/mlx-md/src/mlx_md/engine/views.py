"""A simulation's parameters and variables, as dictionaries that take assignments."""

from collections.abc import Iterator, Mapping
from typing import Any

import mlx.core as mx

from ..forces.parameters import like, map_numbers
from ..forces.transfer import as_array, as_numpy
from ..model.units import has_unit
from .engine import Engine


class _View(Mapping[str, Any]):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __setitem__(self, name: str, value: Any) -> None:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return repr(dict(self))

    def update(self, other: Mapping[str, Any] = {}, /, **more: Any) -> None:
        for name, value in {**other, **more}.items():
            self[name] = value


class ParameterView(_View):
    def __iter__(self) -> Iterator[str]:
        return iter(self._engine.field.parameters.names)

    def __getitem__(self, name: str) -> Any:
        self._engine.follow_parameters()
        table, values = self._engine.field.parameters, self._engine.snapshot.parameters
        first, *others = keys = table.keys(name)
        if not all(_equal(values[first], values[key]) for key in others):
            raise KeyError(f"several forces have a '{name}', and differ in it: choose among {keys}")
        return map_numbers(_read_only, table.tree(first, values))

    def __setitem__(self, name: str, value: Any) -> None:
        for key in self._engine.field.parameters.keys(name):
            self._engine.set_parameter(key, value)


class VariableView(_View):
    """A name that starts with an underscore is a move's own business, and is not listed."""

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._engine.snapshot.variables if not name.startswith("_"))

    def __getitem__(self, name: str) -> Any:
        return _read_only(self._array(name))

    def __setitem__(self, name: str, value: Any) -> None:
        if has_unit(value):
            raise ValueError(f"a variable must not carry a unit, as {value} does")
        new = like(f"the variable '{name}'", as_array(value), self._array(name))
        self._engine.replace(variables=self._engine.snapshot.variables | {name: new})

    def _array(self, name: str) -> mx.array:
        if name not in self._engine.snapshot.variables:
            raise KeyError(f"there is no variable '{name}', only {list(self)}")
        return self._engine.snapshot.variables[name]


def _read_only(array: mx.array) -> Any:
    """A NumPy scalar, or an array to which nobody can write in vain."""
    values = as_numpy(array)
    values.flags.writeable = False
    return values[()]


def _equal(first: list[mx.array], second: list[mx.array]) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(mx.array_equal(a, b).item() for a, b in pairs)

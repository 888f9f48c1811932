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
        self._assign({name: value})

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return repr(dict(self))

    def update(self, other: Mapping[str, Any] = {}, /, **more: Any) -> None:
        """Assign to several. If one is refused, none has changed."""
        self._assign({**other, **more})

    def _assign(self, values: Mapping[str, Any]) -> None:
        raise NotImplementedError


class ParameterView(_View):
    def __iter__(self) -> Iterator[str]:
        return iter(self._engine.field.parameters.names)

    def __getitem__(self, name: str) -> Any:
        self._engine.follow_parameters()
        table, values = self._engine.field.parameters, self._engine.snapshot.parameters
        return map_numbers(_read_only, table.tree(table.key(name), values))

    def __contains__(self, name: object) -> bool:
        try:
            return bool(self._engine.field.parameters.keys(str(name)))
        except KeyError:
            return False

    def _assign(self, values: Mapping[str, Any]) -> None:
        table = self._engine.field.parameters
        by_key = {key: value for name, value in values.items() for key in table.keys(name)}
        self._engine.set_parameters({k: table.arranged(k, value) for k, value in by_key.items()})


class VariableView(_View):
    """A name that starts with an underscore is a move's own business, and is not listed."""

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._engine.snapshot.variables if not name.startswith("_"))

    def __getitem__(self, name: str) -> Any:
        return _read_only(self._array(name))

    def _assign(self, values: Mapping[str, Any]) -> None:
        variables = dict(self._engine.snapshot.variables)
        for name, value in values.items():
            if has_unit(value):
                raise ValueError(f"a variable must not carry a unit, as {value} does")
            variables[name] = like(f"the variable '{name}'", as_array(value), self._array(name))
        self._engine.replace(variables=variables)

    def _array(self, name: str) -> mx.array:
        if name not in self._engine.snapshot.variables:
            raise KeyError(f"there is no variable '{name}', only {list(self)}")
        return self._engine.snapshot.variables[name]


def _read_only(array: mx.array) -> Any:
    """A NumPy scalar, or an array to which nobody can write in vain."""
    values = as_numpy(array)
    values.flags.writeable = False
    return values[()]

"""The parameters of all forces: what they are called, and how they are held on the device.

A parameter is a number, an array, or a tree of them. The state holds only its arrays, as a list
under the key "force.name". The shape of each tree, with any text or function in it, is kept here.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import mlx.core as mx
import numpy as np

from ..model.units import has_unit
from .interface import Force
from .transfer import as_array

Values = dict[str, list[mx.array]]

_NUMBERS = mx.array | np.ndarray | np.number | np.bool_ | int | float


def map_numbers(function: Callable[[Any], Any], tree: Any) -> Any:
    """A tree of the same kinds of container, with `function` applied to each number or array."""
    if isinstance(tree, dict):
        mapped = copy.copy(tree)
        dict.update(mapped, {key: map_numbers(function, item) for key, item in tree.items()})
        return mapped
    if isinstance(tree, list | tuple):
        items = [map_numbers(function, item) for item in tree]
        return getattr(tree, "_make", type(tree))(items)
    if has_unit(tree):
        raise ValueError(f"a parameter must not carry a unit, as {tree} does")
    return function(tree) if isinstance(tree, _NUMBERS) else tree


def numbers_of(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_numbers(found.append, tree)
    return found


class Parameters:
    """A simulation follows each force's own `parameters`, which their user may change at any time,
    until it is given a value of its own. That holds until the force's changes again."""

    def __init__(self, forces: Iterable[Force]) -> None:
        self._forces = list(forces)
        self._sources = {f"{f.name}.{n}": (f, n) for f in self._forces for n in f.parameters}
        self._shapes: dict[str, Any] = {}
        # For those with a value of their own: the force's numbers when they were given that.
        self._own: dict[str, list[Any]] = {}
        self.written: set[str] = set()  # the keys that a step or a move has replaced
        self.changed_shape = False  # set when compiled code is out of date; the engine clears it

    @property
    def names(self) -> list[str]:
        """What users call them: the force's word, or "force.word" where several forces have it."""
        words = [name for _, name in self._sources.values()]
        return [name if words.count(name) == 1 else key for key, (_, name) in self._sources.items()]

    def keys(self, name: str) -> list[str]:
        """Of every parameter of that name."""
        keys = [key for key, (_, word) in self._sources.items() if name in (key, word)]
        if not keys:
            raise KeyError(f"there is no parameter '{name}', only {self.names}")
        return keys

    def key(self, name: str) -> str:
        """To read by. Forces that share a name must have been given the same number for it."""
        first, *others = keys = self.keys(name)
        given = [self.given(key) for key in keys]
        if others and not all(np.ndim(v) == 0 and v == given[0] for v in given):
            raise KeyError(f"several forces have a '{name}': choose among {keys}")
        return first

    @property
    def changeable_groups(self) -> list[str]:
        """The forces whose `parameters` are a dictionary that their user may have written to."""
        return [force.name for force in self._forces if isinstance(force.parameters, dict)]

    def force_of(self, key: str) -> Force:
        return self._sources[key][0]

    def word_of(self, key: str) -> str:
        return self._sources[key][1]

    def tree(self, key: str, values: Values) -> Any:
        """The parameter with its present arrays."""
        arrays = iter(values[key])
        return map_numbers(lambda _: next(arrays), self._shapes[key])

    def of_force(self, force: Force, values: Values) -> dict[str, Any]:
        return {
            name: self.tree(key, values)
            for key, (owner, name) in self._sources.items()
            if owner is force
        }

    def shapes(self, values: Values) -> object:
        """Equal for two simulations whose values can be stacked."""
        return self._shapes, {k: [(a.shape, a.dtype) for a in v] for k, v in values.items()}

    def refreshed(self, values: Values) -> Values:
        """`values`, with those of the forces wherever they are followed."""
        for force in self._forces:
            known = [name for owner, name in self._sources.values() if owner is force]
            if sorted(force.parameters) != sorted(known):
                raise ValueError(
                    f"the force '{force.name}' has the parameters {sorted(known)}, not "
                    f"{sorted(force.parameters)}: to change which, assign it to the simulation anew"
                )
        fresh = dict(values)
        for key in self._sources:
            if not self.is_own(key):
                self.follow(key)
                fresh[key] = self._arrays(key, self.given(key))
        for key in self.written:  # compiled steps go on writing to it without a word
            self.mark_own(key)
        return fresh

    def is_own(self, key: str) -> bool:
        now, then = numbers_of(self.given(key)), self._own.get(key)
        return then is not None and list(map(id, now)) == list(map(id, then))

    def mark_own(self, key: str) -> None:
        self._own[key] = numbers_of(self.given(key))

    def follow(self, key: str) -> None:
        self._own.pop(key, None)

    def assigned(self, values: Values, key: str, value: Any) -> Values:
        """`values`, with this one of the simulation's own. It may have another shape."""
        arrays, old = self._arrays(key, value), values.get(key, [])
        if len(arrays) == len(old):  # so that 1 can stand for 1.0
            arrays = [
                new.astype(was.dtype) if mx.issubdtype(was.dtype, mx.floating) else new
                for new, was in zip(arrays, old, strict=True)
            ]
        self.mark_own(key)
        return values | {key: arrays}

    def replaced(self, values: Values, key: str, value: Any) -> Values:
        """As `assigned`, within a step, where no shape can change."""
        self.written.add(key)
        self.mark_own(key)
        new, old = numbers_of(value), values[key]
        if len(new) != len(old):
            raise ValueError(f"the parameter '{key}' has {len(old)} arrays, not {len(new)}")
        pairs = zip(new, old, strict=True)
        return values | {key: [like(f"the parameter '{key}'", *pair) for pair in pairs]}

    def adopt(self, earlier: "Parameters", values: Values) -> Values:
        """Of the `values` that went with `earlier`, the own ones of forces that are still here."""
        kept: Values = {}
        for key, (force, _) in self._sources.items():
            if key in values and earlier.force_of(key) is force and earlier.is_own(key):
                kept |= self.assigned({}, key, earlier.tree(key, values))
        return self.refreshed(kept)

    def given(self, key: str) -> Any:
        """The force's own value."""
        force, name = self._sources[key]
        return force.parameters[name]

    def _arrays(self, key: str, value: Any) -> list[mx.array]:
        arrays = [as_array(number) for number in numbers_of(value)]
        shape = map_numbers(lambda _: 0, value)
        self.changed_shape |= self._shapes.get(key, shape) != shape
        self._shapes[key] = shape
        return arrays


class ParameterView(Mapping[str, Any]):
    """The parameters of a state, by the names that users know."""

    def __init__(self, table: Parameters, values: Values) -> None:
        self._table, self._values = table, values

    def __getitem__(self, name: str) -> Any:
        return self._table.tree(self._table.key(name), self._values)

    def __iter__(self) -> Iterator[str]:
        return iter(self._table.names)

    def __len__(self) -> int:
        return len(self._table.names)


def like(what: str, value: Any, old: mx.array) -> mx.array:
    """`value` with the shape and type of `old`. A scalar fills it."""
    new = value if isinstance(value, mx.array) else mx.array(np.asarray(value))
    if new.size != 1 and new.shape != old.shape:
        raise ValueError(f"{what} has the shape {old.shape}, not {new.shape}")
    if mx.issubdtype(new.dtype, mx.floating) and not mx.issubdtype(old.dtype, mx.floating):
        raise ValueError(f"{what} holds whole numbers: give it a first value such as 0.0")
    return mx.broadcast_to(new.reshape(()) if new.size == 1 else new, old.shape).astype(old.dtype)

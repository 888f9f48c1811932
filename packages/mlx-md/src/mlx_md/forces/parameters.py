"""The parameters of all forces: what they are called, and how they are held on the device.

A parameter is a number, an array, or a tree of them. The state holds only its arrays, as a list
under the key "force.name". The shape of each tree, with any text or function in it, is kept here.
What a force derives from its parameters is held beside them, and is made again when one changes.
"""

import copy
import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar

import mlx.core as mx
import numpy as np

from .. import _simt
from ..model.units import has_unit
from .interface import Force
from .transfer import as_array

Values = dict[str, list[mx.array]]

_DERIVED = "derived by "  # and the force's name, is the key of those arrays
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


def with_numbers(tree: Any, numbers: Iterable[Any]) -> Any:
    """The tree with these in place of its `numbers_of`."""
    each = iter(numbers)
    return map_numbers(lambda _: next(each), tree)


def same_numbers(first: list[Any], second: list[Any]) -> bool:
    """It waits for the device only if some are MLX arrays."""
    if [np.shape(a) for a in first] != [np.shape(b) for b in second]:
        return False
    on_device = []
    for a, b in zip(first, second, strict=True):
        if a is b:
            continue
        if isinstance(a, mx.array) or isinstance(b, mx.array):
            on_device.append(mx.array_equal(as_array(a), as_array(b), equal_nan=True))
        elif not np.array_equal(a, b, equal_nan=True):
            return False
    return not on_device or bool(_simt.to_host(mx.stack(on_device)).all())


class Parameters:
    """A simulation follows each force's own `parameters`, which their user may change at any time,
    until it is given a value of its own. That holds until the force's changes again."""

    # Simulations may share a force, and a checkpoint that one loads must not undo another's values.
    _tables: ClassVar["weakref.WeakSet[Parameters]"] = weakref.WeakSet()

    def __init__(self, forces: Iterable[Force]) -> None:
        self._forces = list(forces)
        self._sources = {f"{f.name}.{n}": (f, n) for f in self._forces for n in f.parameters}
        self._shapes: dict[str, Any] = {}
        # For those with a value of their own: the force's numbers when they were given that, and
        # copies, which show a change in place.
        self._own: dict[str, tuple[list[Any], list[Any]]] = {}
        self._derived: dict[str, Any] = {}  # by force: the shape of the tree that it derives
        self.differing: set[str] = set()  # the names that stand for several values
        self.read: set[str] = set()  # the names that a step or a move has read
        self.written: set[str] = set()  # the keys that a step or a move has replaced
        self.changed_shape = False  # set when compiled code is out of date; the engine clears it
        self._tables.add(self)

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
        """To read by. Forces that share the name must have had one value for it at `compare`."""
        keys = self.keys(name)
        if name in self.differing:
            raise KeyError(f"several forces have a '{name}', and differ in it: choose among {keys}")
        return keys[0]

    def compare(self, values: Values) -> None:
        """Find the shared names whose values differ. A step cannot, as it reads no array."""
        words = Counter(word for _, word in self._sources.values())
        self.differing = set()
        for word in (word for word, count in words.items() if count > 1):
            first, *others = (values[key] for key in self.keys(word))
            if not same_numbers(first * len(others), [a for other in others for a in other]):
                self.differing.add(word)
        if self.differing & self.read:  # so that a step which still reads it is refused
            self.changed_shape, self.read = True, set()

    @property
    def changeable_groups(self) -> list[str]:
        """The forces whose `parameters` are a dictionary that their user may have written to."""
        return [force.name for force in self._forces if _is_changeable(force)]

    def force_of(self, key: str) -> Force:
        return self._sources[key][0]

    def word_of(self, key: str) -> str:
        return self._sources[key][1]

    def tree(self, key: str, values: Values) -> Any:
        """The parameter with its present arrays."""
        return with_numbers(self._shapes[key], values[key])

    def of_force(self, force: Force, values: Values) -> dict[str, Any]:
        return {
            name: self.tree(key, values)
            for key, (owner, name) in self._sources.items()
            if owner is force
        }

    def for_evaluation(self, force: Force, values: Values) -> dict[str, Any]:
        """`of_force`, with what the force has derived from those."""
        own = self.of_force(force, values)
        if shape := self._derived.get(force.name):
            own |= with_numbers(shape, values[_DERIVED + force.name])
        return own

    def shapes(self, values: Values) -> object:
        """Equal for two simulations whose values can be stacked."""
        return [
            with_numbers(self._shapes[key], ((a.shape, a.dtype) for a in values[key]))
            for key in self._sources
        ]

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
        for key, (force, _) in self._sources.items():
            if key not in values or (_is_changeable(force) and not self.is_own(key)):
                self._own.pop(key, None)
                fresh[key] = self._arrays(key, self.given(key), values.get(key, []))
        for key in self.written:  # compiled steps go on writing to it without a word
            self.mark_own(key)
        for force in self._forces:
            if _DERIVED + force.name not in values or _is_changeable(force):
                fresh = self._with_derived(fresh, force)
        return fresh

    def is_own(self, key: str) -> bool:
        if key not in self._own or not _is_changeable(self.force_of(key)):
            return key in self._own
        now, (then, copies) = numbers_of(self.given(key)), self._own[key]
        return list(map(id, now)) == list(map(id, then)) and same_numbers(now, copies)

    def mark_own(self, key: str) -> None:
        numbers = numbers_of(self.given(key))
        self._own[key] = numbers, [_copied(number) for number in numbers]

    def give_back(self, key: str, restore: Callable[[Any], Any]) -> None:
        """Replace a changeable force's value by `restore` of it, and follow that."""
        force, word = self._sources[key]
        given: Any = force.parameters
        self._own.pop(key, None)
        keeping = [t for t in self._tables if t.is_own(key) and t.force_of(key).parameters is given]
        given[word] = restore(given[word])
        for table in keeping:
            table.mark_own(key)

    def check(self, values: Values, key: str, value: Any) -> None:
        """Refuse what cannot be assigned. Only a changeable force takes other shapes."""
        new, old = [as_array(number) for number in numbers_of(value)], values[key]
        if old and not new:
            raise ValueError(f"the parameter '{key}' takes numbers, not {value!r}")
        if not _is_changeable(self.force_of(key)):
            got, due = (
                with_numbers(tree, (f"{array.shape}" for array in arrays))
                for tree, arrays in ((value, new), (self._shapes[key], old))
            )
            if got != due:
                raise ValueError(f"the parameter '{key}' has the shape {due}, not {got}")

    def arranged(self, key: str, value: Any) -> Any:
        """`value` as the parameter has it: a list may stand for an array, and keys be reordered."""
        return _arranged(value, self._shapes[key])

    def assigned(self, values: Values, key: str, value: Any) -> Values:
        """`values`, with this one of the simulation's own."""
        arrays = self._arrays(key, value, values.get(key, []))
        self.mark_own(key)
        return self._with_derived(values | {key: arrays}, self.force_of(key))

    def replaced(self, values: Values, key: str, value: Any) -> Values:
        """As `assigned`, within a step, where no shape can change."""
        if key not in self.written:
            self.written.add(key)
            self.mark_own(key)
        new, old = numbers_of(self.arranged(key, value)), values[key]
        if len(new) != len(old):
            raise ValueError(f"the parameter '{key}' has {len(old)} arrays, not {len(new)}")
        pairs = zip(new, old, strict=True)
        arrays = [like(f"the parameter '{key}'", *pair) for pair in pairs]
        return self._with_derived(values | {key: arrays}, self.force_of(key))

    def adopt(self, earlier: "Parameters", values: Values) -> Values:
        """Of the `values` that went with `earlier`, the own ones of forces that are still here."""
        kept: Values = {}
        for key, (force, _) in self._sources.items():
            if earlier.is_own(key) and earlier.force_of(key) is force:
                kept[key] = self._arrays(key, earlier.tree(key, values), [])
                self.mark_own(key)
        return self.refreshed(kept)

    def given(self, key: str) -> Any:
        """The force's own value."""
        force, name = self._sources[key]
        return force.parameters[name]

    def _with_derived(self, values: Values, force: Force) -> Values:
        if type(force).derive is Force.derive or not (
            derived := dict(force.derive(self.of_force(force, values)))
        ):
            return values
        self._derived[force.name] = map_numbers(lambda _: 0, derived)
        return values | {_DERIVED + force.name: numbers_of(derived)}

    def _arrays(self, key: str, value: Any, old: list[mx.array]) -> list[mx.array]:
        arrays = [as_array(_copied(number)) for number in numbers_of(value)]
        if len(arrays) == len(old):  # so that 1 can stand for 1.0
            arrays = [
                new.astype(was.dtype) if was.dtype == mx.float32 else new
                for new, was in zip(arrays, old, strict=True)
            ]
        shape = map_numbers(lambda _: 0, value)
        # Dictionaries are equal in any order, but their arrays are held in that of their keys.
        numbered = [
            with_numbers(s, itertools.count()) for s in (self._shapes.get(key, shape), shape)
        ]
        self.changed_shape |= numbered[0] != numbered[1]
        self._shapes[key] = shape
        return arrays


def _is_changeable(force: Force) -> bool:
    """A dictionary in the force's class is no user's own: it only holds first values."""
    return isinstance(force.parameters, dict) and force.parameters is not type(force).parameters


def _is_real(array: mx.array) -> bool:
    return mx.issubdtype(array.dtype, mx.floating)


def _copied(number: Any) -> Any:
    return mx.array(number) if isinstance(number, mx.array) else copy.copy(number)


def _arranged(value: Any, shape: Any) -> Any:
    if isinstance(value, list | tuple):
        if isinstance(shape, int):  # which stands for one array
            on_device = any(isinstance(number, mx.array) for number in numbers_of(value))
            return mx.array(value) if on_device else np.asarray(value)
        if isinstance(shape, list | tuple) and len(shape) == len(value):
            return getattr(shape, "_make", type(shape))(map(_arranged, value, shape))
    if type(value) is dict and isinstance(shape, dict) and value.keys() == shape.keys():
        return {key: _arranged(value[key], item) for key, item in shape.items()}
    return value


class ParameterView(Mapping[str, Any]):
    """The parameters of a state, by the names that users know."""

    def __init__(self, table: Parameters, values: Values) -> None:
        self._table, self._values = table, values

    def __getitem__(self, name: str) -> Any:
        self._table.read.add(name)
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
    if _is_real(new) and not _is_real(old):
        raise ValueError(f"{what} holds whole numbers: give it a first value such as 0.0")
    return mx.broadcast_to(new.reshape(()) if new.size == 1 else new, old.shape).astype(old.dtype)

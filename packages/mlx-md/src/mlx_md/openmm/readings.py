"""Energies and collective variables of forces that need no pair list.

Metadynamics and umbrella sampling read a bias every few steps. It is far cheaper than the whole
energy, which takes a new list.
"""

import functools
from collections.abc import Callable
from typing import Any

import mlx.core as mx

from ..dynamics.snapshot import Snapshot
from ..engine.engine import Engine
from ..forces.force_field import ForceField
from ..forces.interface import Lists, Wanted
from ..forces.transfer import as_numpy

_NO_LISTS = Lists((), {}, {})


class Readings:
    """Of one engine, by our force groups. Those that do need a list go the usual way."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._compiled = functools.lru_cache(64)(functools.partial(_compiled, engine))

    def energy(self, groups: tuple[str, ...]) -> float:
        """In kJ/mol."""
        engine = self._engine
        if self._need_lists(groups):
            terms = engine.measured().energies
            return sum(terms[term] for name in groups for term in engine.field.forces[name].terms)
        shares = dict(zip(groups, self._read(_shares, groups), strict=True))
        return sum(engine.field.energy_terms(shares, engine.loop.box).values())

    def collective_variables(self, group: str) -> tuple[float, ...]:
        if self._need_lists((group,)):
            values = [*self._engine.measured().state.collective_variables(group).values()]
        else:
            values = self._read(_variables, group)
        return tuple(as_numpy(mx.stack(values)).tolist()) if values else ()

    def _need_lists(self, groups: tuple[str, ...]) -> bool:
        forces = (self._engine.field.forces[group] for group in groups)
        return any(force.pair_list or force.cutoff or force.by_slot for force in forces)

    def _read(self, function: Callable[..., list[mx.array]], which: Any) -> list[mx.array]:
        engine = self._engine
        compiled = self._compiled(engine.loop.stepper.compilation, function, which)
        return compiled(engine.snapshot.forgetting())


def _compiled(
    engine: Engine, _compilation: object, function: Callable[..., Any], which: Any
) -> Callable[[Snapshot], list[mx.array]]:
    return engine.loop.stepper.transform.compiled(function, engine.field, which)


def _shares(field: ForceField, groups: tuple[str, ...], snapshot: Snapshot) -> list[Any]:
    at = snapshot.configuration(_NO_LISTS)
    return [field.evaluate(group, at, Wanted(energies=True)).energies for group in groups]


def _variables(field: ForceField, group: str, snapshot: Snapshot) -> list[mx.array]:
    return [*field.collective_variables(group, snapshot.configuration(_NO_LISTS)).values()]

"""A simulation's restraints: its system's and its own, as one force for each kind."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ..forces.interface import Description, Force, Setup
from ..forces.restraints.links import DihedralForce, DistanceForce
from ..forces.restraints.positions import PositionForce
from ..forces.restraints.sets import RestraintForce
from ..system.restraints import (
    AnyRestraints,
    DihedralRestraints,
    DistanceRestraints,
    Restraints,
    sets_of,
)
from .checks import restraints as checks
from .engine import Engine
from .views import ParameterView

GivenRestraints = AnyRestraints | Iterable[AnyRestraints] | None

_FORCES: dict[type[AnyRestraints], type[RestraintForce]] = {
    Restraints: PositionForce,
    DihedralRestraints: DihedralForce,
    DistanceRestraints: DistanceForce,
}


@dataclass(frozen=True)
class _Kind:
    """The description of one force."""

    force: Any
    sets: tuple[AnyRestraints, ...]

    def build(self, setup: Setup) -> Force:
        kernels = setup.kernels and checks.route(self.force).use_kernels()
        force: Force = self.force(self.sets, setup._replace(kernels=kernels))
        return force


class RestraintSets:
    def __init__(self, of_system: tuple[AnyRestraints, ...], given: GivenRestraints) -> None:
        self._sets, self._first_own = (*of_system, *sets_of(given)), len(of_system)
        self._single = isinstance(given, AnyRestraints)
        kinds = (_Kind(force, self._of(kind)) for kind, force in _FORCES.items())
        self.descriptions: list[Description] = [kind for kind in kinds if kind.sets]

    @property
    def has_positions(self) -> bool:
        return bool(self._of(Restraints))

    def own(self, engine: Engine) -> Any:
        """Those that were given, as they are now: None, one set or a tuple."""
        own = self._present(engine)[self._first_own :]
        return own[0] if self._single else own or None

    def with_own(self, engine: Engine, given: GivenRestraints) -> "RestraintSets":
        """The system's go on as they are now."""
        return RestraintSets(self._present(engine)[: self._first_own], given)

    def _of(self, kind: type[AnyRestraints]) -> tuple[AnyRestraints, ...]:
        return tuple(each for each in self._sets if isinstance(each, kind))

    def _present(self, engine: Engine) -> tuple[AnyRestraints, ...]:
        view = ParameterView(engine)
        by_kind: dict[type, Iterator[AnyRestraints]] = {}
        for kind, built in _FORCES.items():
            force = engine.field.forces.get(built.name)
            if isinstance(force, RestraintForce):
                values = {word: view[f"{force.name}.{word}"] for word in force.parameters}
                by_kind[kind] = iter(force.described(values, engine.loop.box))
        return tuple(next(by_kind[_kind_of(each)]) for each in self._sets)


def _kind_of(restraints: AnyRestraints) -> type:
    return next(kind for kind in _FORCES if isinstance(restraints, kind))

"""An energy of collective variables, each of which is the energy of another force."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import mlx.core as mx

from mlx_neighbor import Schedule

from ... import _simt
from ...expressions import (
    FUNCTIONS_HEADER,
    Node,
    constant,
    derivatives,
    evaluate,
    statements,
    substituted,
    variable,
)
from ...expressions.geometry import BOX, BOX_NAMES, cross, dot
from ...expressions.graph import apply
from ...model.arrays import Floats
from ...system import Nonbonded
from ...terms import Pairs
from ..force_field import built, by_atom, checked, same_pairs
from ..geometry import sum_of_outer, volume
from ..interface import Configuration, Contribution, Description, Force, Setup, Wanted
from ..parameters import numbers_of, same_numbers
from .description import ExpressionForce
from .force import RowForce, digest_of, kernel
from .packing import PACKED, Packing
from .term import box_values

MOST_VARIABLES = 256
_PARTS = 32  # of each variable's sum, as in the kernels
_MOST_ARRAYS = 24  # that a kernel takes one by one. More are joined first.


@dataclass(frozen=True)
class NonbondedVariable:
    """All the energy of one of OpenMM's NonbondedForces, which for us is several forces."""

    nonbonded: Nonbonded
    pairs: Pairs


@dataclass(frozen=True, eq=False)
class CustomCVForce(ExpressionForce):
    """An energy of collective variables, each of which is the energy of another force.

    `Simulation.collective_variables` gives their values. The variables' global parameters are this
    force's too. Any other parameter "k[]" of the variable "d" is its "d.k[]".

    Args:
        expression: The energy in kJ/mol.
        variables: By name, a description of any force. It acts only through the expression.
        parameters: The first value of each global parameter, by name.
        functions: `TabulatedFunction`s by name.
        name: Of its force group and its energy term. By default its class's.
    """

    variables: Mapping[str, Description | NonbondedVariable]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(variables=MappingProxyType(dict(self.variables)))
        if len(self.variables) > MOST_VARIABLES:
            raise ValueError(f"{self.name} may have {MOST_VARIABLES} variables")
        self.energy()

    def energy(self) -> Node:
        """As a graph."""
        return self.parsed({}, self.variables)

    def build(self, setup: Setup) -> Force:
        """The force on MLX's default device."""
        return CollectiveVariables(self, setup)


class CollectiveVariables(RowForce):
    def __init__(self, description: CustomCVForce, setup: Setup) -> None:
        super().__init__(description.name, setup, "collective variables")
        own = {name: _forces_of(each, setup) for name, each in description.variables.items()}
        # By the variable's name, and a number for each further force of one variable.
        self.inner = {_key(name, k): f for name, fs in own.items() for k, f in enumerate(fs)}
        forces = list(self.inner.values())
        self._packing = Packing(description.parameters, description.functions)
        self.parameters = MappingProxyType(self._all_parameters())

        wanted = [force.pair_list for force in forces if force.pair_list]
        if not all(same_pairs(wanted[0], each) for each in wanted):
            raise ValueError(
                f"the nonbonded variables of '{self.name}' must agree in cutoff and exclusions"
            )
        self.pair_list = wanted[0] if wanted else None
        self.cutoff = max((force.cutoff for force in forces if force.cutoff), default=None)
        self.sees_images = any(force.sees_images for force in forces)
        self.on_host = any(force.on_host for force in forces)
        self.conserves_momentum = all(force.conserves_momentum for force in forces)
        self.within_molecules = all(force.within_molecules for force in forces)
        self.merges = bool(forces) and all(force.merges and not force.by_slot for force in forces)
        self.fingerprint = digest_of(
            description.expression,
            self._packing.digest,
            [(n, f.fingerprint) for n, f in self.inner.items()],
        )
        fixed = [(type(f), f.cutoff, f if f.identity is None else f.identity) for f in forces]
        self.identity = self.fingerprint, self.kernels, fixed

        # The variables of the graphs are the sums of the shares, to which uniform terms are added.
        size = apply("abs", dot(BOX[0], cross(BOX[1], BOX[2])))
        self._values = dict.fromkeys(own, constant(0))
        for name, parts in own.items():
            for k, force in enumerate(parts):
                uniform = (t.constant + t.times_volume / size for t in force.terms.values())
                self._values[name] += sum(uniform, variable(_key(name, k)))
        (energy,) = substituted([description.energy()], self._values)
        self._results = [energy, *derivatives(energy, [*self.inner, *self._packing.globals])]
        inputs = self._packing.inputs | {name: f"box[{k}]" for k, name in enumerate(BOX_NAMES)}
        inputs |= {name: f"values[{k}]" for k, name in enumerate(self.inner)}
        outputs = ["energy", *(f"slopes[{k}]" for k in range(len(forces)))]
        nodes = dict(zip(outputs, self._results, strict=False))
        self._source = statements(nodes, inputs, self._packing.tables)

    def derive(self, parameters: Mapping[str, Any]) -> Mapping[str, mx.array]:
        derived = self._packing.packed(parameters)
        for name, force in self.inner.items():
            own = force.derive(self._parameters_of(name, parameters))
            derived |= {f"{name} {word}": array for word, array in own.items()}
        return derived

    def collective_variables(self, at: Configuration) -> dict[str, mx.array]:
        results = self._evaluate_inner(at, Wanted(energies=True))
        values = self._computed([*self._values.values()], at, results)
        return dict(zip(self._values, values, strict=True))

    def precompute(self, at: Configuration) -> Any:
        return {name: f.precompute(self._for(name, at)) for name, f in self.inner.items()}

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        results = self._evaluate_inner(at, wanted._replace(energies=True))
        used = [r.skin_used for r in results if r.skin_used is not None]
        skin_used = functools.reduce(mx.maximum, used) if used else None
        if self.kernels and results and not (wanted.virial or wanted.derivatives):
            rows = self._launch(at, results)
            return Contribution(rows, rows, skin_used=skin_used)

        energy, *slopes = self._computed(self._results, at, results)
        by_globals = dict(zip(self._packing.globals, slopes[len(results) :], strict=True))
        forces, virial = mx.zeros((len(at.near_box), 3)), mx.zeros((3, 3))
        for force, result, slope in zip(self.inner.values(), results, slopes, strict=False):
            forces = forces + _scaled(slope, result.forces[:, :3])
            if wanted.virial:
                virial = virial + _scaled(slope, _whole_virial(force, result, at))
            for word in force.parameters.keys() & set(wanted.derivatives):
                if word not in result.derivatives:
                    raise ValueError(f"the variable '{force.name}' gave no derivative by '{word}'")
                by_globals[word] = by_globals.get(word, 0) + _scaled(
                    slope, result.derivatives[word]
                )
        share = (mx.arange(len(forces))[:, None] == 0) * energy
        rows = mx.concatenate([forces, share], axis=1)
        return Contribution(rows, rows, virial, by_globals, skin_used)

    def check(self, at: Configuration) -> None:
        for name, force in self.inner.items():
            force.check(self._for(name, at))

    def prepare(self, schedule: Schedule) -> Any:
        kept = {name: f.prepare(schedule) for name, f in self.inner.items() if f.by_slot}
        return {name: arrays for name, arrays in kept.items() if arrays is not None} or None

    def suits(self, edges: Floats) -> bool:
        return all(force.suits(edges) for force in self.inner.values())

    def follow_box(self, box: Floats) -> bool:
        return any([force.follow_box(box) for force in self.inner.values()])  # noqa: C419

    def saved(self) -> Any:
        return [force.saved() for force in self.inner.values()]

    def restore(self, saved: Any) -> None:
        for force, own in zip(self.inner.values(), saved, strict=True):
            force.restore(own)

    def _all_parameters(self) -> dict[str, Any]:
        parameters = dict(self._packing.parameters)
        for name, force in self.inner.items():
            for word, value in force.parameters.items():
                first = parameters.setdefault(_outer_word(name, word), value)
                if first is not value and not same_numbers(numbers_of(first), numbers_of(value)):
                    raise ValueError(f"'{word}' has two different first values in '{self.name}'")
        return parameters

    def _parameters_of(self, name: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """With what has been derived from them, if that is there."""
        own = {word: parameters[_outer_word(name, word)] for word in self.inner[name].parameters}
        prefix = f"{name} "
        return own | {
            k.removeprefix(prefix): v for k, v in parameters.items() if k.startswith(prefix)
        }

    def _for(self, name: str, at: Configuration) -> Configuration:
        force, prepared = self.inner[name], at.lists.prepared.get(self.name) or {}
        own = {force.name: prepared[name]} if name in prepared else {}
        at = at._replace(
            parameters=self._parameters_of(name, at.parameters),
            lists=at.lists._replace(prepared=own),
            precomputed=at.precomputed and at.precomputed[name],
        )
        if force.by_slot and not (self.pair_list and at.lists.schedule):
            rows = mx.pad(at.near_box + at.corrections, [(0, -len(at.near_box) % 8), (0, 0)])
            return at._replace(by_slot=rows, lists=at.lists._replace(schedules=()))
        return at

    def _evaluate_inner(self, at: Configuration, wanted: Wanted) -> list[Contribution]:
        """With forces by atom."""

        def result_of(name: str) -> Contribution:
            force, own, atoms = self.inner[name], self._for(name, at), len(at.near_box)
            asked = wanted._replace(
                virial=wanted.virial and not force.within_molecules,
                derivatives=tuple(word for word in wanted.derivatives if word in force.parameters),
            )
            rows = len(own.by_slot) if force.by_slot else atoms
            result = checked(force, force.evaluate(own, asked), asked, rows, own.parameters)
            if force.by_slot:
                return result._replace(forces=by_atom(result.forces, own.lists, atoms))
            return result

        each = [functools.partial(result_of, name) for name in self.inner]
        if self.merges and _simt.backend() != "host" and not _simt.is_vmappable():
            return _simt.merged(each)
        return [result() for result in each]

    def _computed(
        self, nodes: Sequence[Node], at: Configuration, results: Sequence[Contribution]
    ) -> list[mx.array]:
        values, tables = self._packing.plain(at.parameters)
        for (name, force), result in zip(self.inner.items(), results, strict=True):
            assert result.energies is not None
            values[name] = sum(
                (result.energies[:, k].sum() for k in _columns(force)), mx.array(0.0)
            )
        return evaluate(nodes, values | box_values(at.box), tables)

    def _launch(self, at: Configuration, results: Sequence[Contribution]) -> mx.array:
        count, atoms = len(results), len(at.near_box)
        shares: list[Any] = [result.energies for result in results]
        arrays, pointers = _as_inputs(shares)
        lines = ""
        for k, (force, pointer) in enumerate(zip(self.inner.values(), pointers, strict=True)):
            used = ", ".join(f"{int(column in _columns(force))}.f" for column in range(4))
            lines += f"VARIABLE({k}, {pointer}, count{k}, {used})\n"
        counts = {f"count{k}": len(own) for k, own in enumerate(shares)}
        inputs = _declared(arrays) + "".join(f"int {name}, " for name in counts)
        (parts,) = kernel("sum_variables.h", inputs=inputs, variables=lines)(
            count * _PARTS, **arrays, **counts, parts=(count * _PARTS,)
        )
        arrays, pointers = _as_inputs([result.forces for result in results])
        combine = kernel(
            "combine_variables.h",
            functions=f"#define VARIABLES {count}\n{FUNCTIONS_HEADER}",
            inputs=_declared(arrays),
            statements=self._source,
            variables="".join(f"VARIABLE({k}, {p})\n" for k, p in enumerate(pointers)),
        )
        data = at.parameters[PACKED]
        return combine(
            atoms, **arrays, parts=parts, box=at.box, data=data, forces=(atoms, 4), atom_count=atoms
        )[0]


def _forces_of(description: Description | NonbondedVariable, setup: Setup) -> list[Force]:
    if isinstance(description, NonbondedVariable):
        assert setup.scheme_forces is not None
        return setup.scheme_forces(description.nonbonded, description.pairs)
    return [built(description, setup)]


def _key(name: str, number: int) -> str:
    return f"{name},{number}" if number else name


def _outer_word(name: str, word: str) -> str:
    return f"{name}.{word}" if word.endswith(("[]", "()")) else word


def _columns(force: Force) -> list[int]:
    return [term.column for term in force.terms.values() if term.column is not None]


def _scaled(slope: mx.array, values: mx.array) -> mx.array:
    return mx.where(slope != 0, slope * values, 0)


def _whole_virial(force: Force, result: Contribution, at: Configuration) -> mx.array:
    """With what the engine would add to a force's own, or would not need."""
    if result.virial is None:  # it acts within molecules, which are whole
        return sum_of_outer(at.near_box, result.forces)
    times_volume = sum(term.times_volume for term in force.terms.values())
    return result.virial + times_volume / volume(at.box) * mx.eye(3)


def _as_inputs(arrays: Sequence[mx.array]) -> tuple[dict[str, mx.array], list[str]]:
    """A kernel's arguments for these (rows, 4) arrays, and the source of a pointer to each."""
    if len(arrays) <= _MOST_ARRAYS:
        inputs = {f"rows{k}": array for k, array in enumerate(arrays)}
        return inputs, list(inputs)
    starts = itertools.accumulate((array.size for array in arrays[:-1]), initial=0)
    return {"rows": mx.concatenate(list(arrays))}, [f"rows + {start}" for start in starts]


def _declared(arrays: Mapping[str, mx.array]) -> str:
    return "".join(f"IN(float) {name}, " for name in arrays)

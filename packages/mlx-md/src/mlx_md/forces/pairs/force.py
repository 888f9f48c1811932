"""A `PairModel` on the device: which pairs it runs over, and its launches."""

import functools
import hashlib
import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from types import MappingProxyType
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

import mlx_neighbor
from mlx_neighbor import AllPairs, GeneralSums

from ... import _simt
from ...expressions import ordered
from ...model.arrays import Floats, Indices
from ...model.box import checked_box
from ..interface import Configuration, Contribution, Force, PairList, Setup, Term, Wanted
from .graphs import DISTANCE, of_atom
from .groups import KIND, MAX_KINDS, TABLE, Groups, Kinds, in_any_order
from .model import POSITION, PairModel, shared, table_name
from .passes import Columns, Numbers, Pass
from .plain import PlainPairs, every_pair
from .sampling import Sample
from .tail import Tail, converged_quadrature, switch_of

# Groups with up to this many pairs for each atom of the system take every distance. That costs no
# more than a pair list of all atoms would, and needs no search.
FEW_PAIRS = 256
_VALUES, _NUMBERS, _CLASSES = "packed values", "packed numbers", "tail classes"  # what it derives


class Scope(NamedTuple):
    """Which pairs a force acts on, and how it is cut off."""

    cutoff: float  # nm, or infinite
    periodic: bool
    exclusions: Indices
    groups: Groups = ()
    switch: float | None = None
    tail: bool = False


class PairForce(Force):
    """Its parameters are `of_atoms`, `numbers` and `tables`, in that order."""

    def __init__(
        self,
        name: str,
        model: PairModel,
        scope: Scope,
        of_atoms: Mapping[str, Floats],
        numbers: Mapping[str, float],
        tables: Mapping[str, Floats],
        setup: Setup,
    ) -> None:
        self.name, self._scope, self._kernels = name, scope, setup.kernels
        self._atoms, self._has_box = setup.system.atoms, setup.box is not None
        self.parameters = MappingProxyType({**of_atoms, **numbers, **tables})
        self._globals, self._tables = list(numbers), list(tables)
        starts = accumulate(map(len, tables.values()), initial=len(numbers))
        self._numbers = Numbers(
            tuple((shared(word).value, k) for k, word in enumerate(numbers)),
            tuple(zip(map(table_name, range(len(tables))), starts, strict=False)),
        )
        self._words = [word for word in of_atoms if model.reads([of_atom(word)])]
        self._reads_positions = bool(model.reads(POSITION))
        self.conserves_momentum = not self._reads_positions
        self.follow_box(setup.box)

        columns = {of_atom(word): of_atoms[word] for word in self._words}
        sample = Sample(
            {node.value: values for node, values in columns.items()},
            {shared(word).value: value for word, value in numbers.items()},
            {table_name(k): table for k, table in enumerate(tables.values())},
        )
        kinds = Kinds(scope.groups, self._atoms) if scope.groups else None
        listed = self._needs_list(kinds)
        self._constants: dict[str, mx.array] = {}
        self._kinds = None
        if kinds and (listed or scope.tail):
            if kinds.count > MAX_KINDS:
                raise ValueError(f"'{name}' has too many interaction groups for a tail correction")
            columns[KIND] = kinds.of_atoms.astype(np.float64)
            self._kinds = _simt.to_device(kinds.of_atoms, np.float32)
            self._constants[TABLE] = _simt.to_device(np.pad(kinds.table(), (0, 8)))
        spare = -len(columns) % 4 if columns else 4
        self._columns = Columns("values", (*columns, *[None] * spare))

        self._tail = None
        if scope.tail:
            values = np.column_stack([*columns.values(), np.zeros((self._atoms, spare))])
            try:
                energies = functools.partial(sample.energies, model.pair_energy)
                rule = converged_quadrature(energies, scope.cutoff, scope.switch)
                self._tail = Tail(model.pair_energy, self._columns.variables, values, kinds, rule)
            except ValueError as error:
                raise ValueError(f"'{name}': {error}") from None
        self.fingerprint = _digest(model, scope)
        self._model = self._choose_pairs(model, setup, sample, kinds, listed)
        self.identity = self.fingerprint, self._model.nodes, self._tail and self._tail.size
        self._passes: dict[object, list[Pass]] = {}
        self.merges = not self._reads_positions and (scope.periodic or not self._has_box)
        if self._kernels:
            mlx_neighbor.route(general=listed, all_pairs=scope.tail or not listed, search=False)

    @property
    def terms(self) -> Mapping[str, Term]:
        return {self.name: Term(0)}

    def follow_box(self, box: Floats | None) -> bool:
        if self._scope.periodic and box is not None:
            checked_box(box, self._scope.cutoff)
        return False

    def difference(self, parameters: Mapping[str, Any]) -> str:
        return "its expressions, cutoff, exclusions or groups differ"

    def derive(self, parameters: Mapping[str, Any]) -> dict[str, mx.array]:
        columns = [parameters[word].astype(mx.float32) for word in self._words]
        columns += [] if self._kinds is None else [self._kinds]
        columns += [mx.zeros(self._atoms)] * (len(self._columns.variables) - len(columns))
        numbers = [parameters[word].reshape(-1) for word in self._globals + self._tables]
        derived = {
            _VALUES: mx.stack(columns, axis=1),
            _NUMBERS: mx.concatenate([*numbers, mx.zeros(8)]),
        }
        if self._tail:
            derived[_CLASSES] = self._tail.classes(derived[_VALUES])
        return derived

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        if unknown := set(wanted.derivatives) - set(self._globals):
            raise ValueError(
                f"'{self.name}' has derivatives by its global parameters, and not by {min(unknown)}"
            )
        asked = wanted.derivatives
        if asked and len(self._globals) < 4:  # they fit beside the energy, so one kernel has all
            wanted = wanted._replace(derivatives=tuple(self._globals))
        derived = at.parameters
        inputs = {"values": derived[_VALUES], "numbers": derived[_NUMBERS]} | self._constants
        results = self._run(at, wanted, inputs)
        with_totals = [result.totals for result in results if result.totals]
        totals = [sum(planes[1:], planes[0]) for planes in zip(*with_totals, strict=True)]
        virials = [result.virial for result in results if result.virial is not None]
        if self._tail and (totals or wanted.virial):
            inputs |= {"classes": derived[_CLASSES], "box": at.box}
            tail = self._tail_totals(self._tail, wanted, inputs)
            totals = [mx.concatenate([a, b]) for a, b in zip(totals, tail, strict=False)]
            virials.append(tail[0][:, 0].sum() * mx.eye(3))
        # The energy is the first total whenever there is any.
        derivatives = {
            word: totals[k // 4][:, k % 4].sum()
            for k, word in enumerate(wanted.derivatives, 1)
            if word in asked
        }
        virial = sum(virials[1:], virials[0]) if wanted.virial else None
        return Contribution(
            results[-1].forces,
            totals[0] if wanted.energies else None,
            None if self._reads_positions else virial,
            derivatives,
            results[-1].skin_used,
        )

    def _needs_list(self, kinds: Kinds | None) -> bool:
        cutoff, periodic, _, groups, *_ = self._scope
        if not self._kernels or cutoff == math.inf or periodic != self._has_box:
            return False
        pairs = sum(len(first) * len(second) for first, second in groups)
        return not kinds or (pairs > FEW_PAIRS * self._atoms and kinds.count <= MAX_KINDS)

    def _choose_pairs(
        self, model: PairModel, setup: Setup, sample: Sample, kinds: Kinds | None, listed: bool
    ) -> PairModel:
        """Returns the model for those pairs."""
        cutoff, _, exclusions, groups, switch, _ = self._scope
        energy = model.pair_energy
        symmetric = sample.is_symmetric(energy, min(cutoff, 2.0))
        if switch is not None:
            energy *= switch_of(DISTANCE, switch, cutoff)
        with_excluded = model.with_excluded
        if listed:
            own = setup.system.nonbonded
            if own and own.cutoff == cutoff and not len(exclusions):  # so that one list serves both
                exclusions, with_excluded = own.exclusions, bool(len(own.exclusions))
            self.pair_list, self.by_slot = PairList(cutoff, exclusions), True
            energy = in_any_order(energy, symmetric, kinds)
        elif self._kernels:
            between = [sorted(sets, key=len) if symmetric else sets for sets in groups]
            self._pairs = AllPairs(self._atoms, exclusions, between or None, cutoff)  # type: ignore[arg-type]
        else:
            self._plain = PlainPairs(self._atoms, exclusions, groups, cutoff)
        return replace(model, pair_energy=energy, with_excluded=with_excluded)

    def _run(
        self, at: Configuration, wanted: Wanted, inputs: dict[str, mx.array]
    ) -> list[GeneralSums]:
        """Each pass over the pairs."""
        key = wanted.energies or bool(wanted.derivatives), wanted.derivatives
        if key not in self._passes:
            columns = [self._columns] + [Columns("positions", POSITION)] * self._reads_positions
            self._passes[key] = self._model.passes(columns, self._numbers, *key)
        inputs, rows, results = dict(inputs), at.near_box, []
        if self._reads_positions:
            inputs["positions"] = mx.pad(at.positions, [(0, 0), (0, 1)])
        box = at.box if self._scope.periodic else None
        if self._has_box and box is None:
            rows = mx.pad(at.positions, [(0, 0), (0, 1)])
        plain = None if self._kernels else self._plain.at((rows + at.corrections)[:, :3], box)
        for n, one in enumerate(self._passes[key]):
            virial = wanted.virial and one.pair.slope is not None
            if plain:
                result = one.plain(plain, self._atoms, inputs, virial)
            elif self.by_slot:
                assert at.lists.schedule is not None
                result = one.kernel(at.lists.schedule, at.by_slot, inputs, virial)
            else:
                result = one.kernel(self._pairs, rows, inputs, virial, at.corrections, box)
            inputs |= {f"pass{n}_{k}": plane for k, plane in enumerate(result.columns)}
            results.append(result)
        return results

    def _tail_totals(
        self, tail: Tail, wanted: Wanted, inputs: dict[str, mx.array]
    ) -> tuple[mx.array, ...]:
        if (key := ("tail", wanted.derivatives)) not in self._passes:
            self._passes[key] = [tail.pass_for(self._numbers, wanted.derivatives)]
        (one,), inputs = self._passes[key], inputs | {"places": tail.places}
        if self._kernels:
            return one.kernel(tail.pairs, tail.places, inputs).totals
        pairs = every_pair(tail.pairs, tail.places)
        return one.plain(pairs, len(tail.places), inputs, False).totals


def _digest(model: PairModel, scope: Scope) -> str:
    hashed, nodes = hashlib.sha256(), ordered(model.nodes)
    place = {node: k for k, node in enumerate(nodes)}
    # Constants are folded by the host's mathematical library, whose last digit may differ.
    graph = [
        (
            n.operation,
            n.value if n.number is None else f"{n.number:.9g}",
            *map(place.get, n.arguments),
        )
        for n in nodes
    ]
    hashed.update(repr((graph, scope.cutoff, scope.periodic, scope.switch, scope.tail)).encode())
    for atoms in scope.exclusions, *(each for sets in scope.groups for each in sets):
        hashed.update(
            np.asarray([-1, *atoms.shape], "<i8").tobytes() + atoms.astype("<i8").tobytes()
        )
    return hashed.hexdigest()[:32]

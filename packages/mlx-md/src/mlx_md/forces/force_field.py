"""All the forces of a simulation, by group."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np

from mlx_neighbor import Exclusions

from .. import _simt
from ..model.arrays import Floats, pair_keys
from ..model.box import volume_of
from ..model.units import COULOMB
from ..system import Nonbonded, System
from .interface import (
    Configuration,
    Contribution,
    Description,
    Force,
    Lists,
    PairList,
    Setup,
    Wanted,
)
from .parameters import Parameters, map_numbers, numbers_of
from .skin import has_expired, with_own_check
from .transfer import as_array, column_sums
from .virtual_sites.sites import Sites

# In nm. An atom this far from the box is lost. Without a box, it is when its square overflows.
FURTHEST, FURTHEST_WITHOUT_BOX = 1e5, 1e18


def charge_scale(nonbonded: Nonbonded) -> float:
    """The factor on charges that makes Coulomb's constant one, in this permittivity."""
    return math.sqrt(COULOMB / nonbonded.epsilon_r)


def scaled_charges(system: System) -> Floats:
    nonbonded = system.nonbonded
    return nonbonded.charges * charge_scale(nonbonded) if nonbonded else np.zeros(system.atoms)


def built(description: Description, setup: Setup) -> Force:
    """The force, if the description and what it builds are of the right kinds."""
    kind = type(description).__name__
    if isinstance(description, type) or not hasattr(description, "build"):
        raise ValueError(f"a force must be an mlx_md.CustomForce or have `build`, not {kind}")
    force = description.build(setup)
    if not isinstance(force, Force):
        raise ValueError(f"{kind}.build must return an mlx_md.Force, not {type(force).__name__}")
    if not (isinstance(name := getattr(force, "name", None), str) and name):
        raise ValueError(f"the force of {kind} needs a name, not {name!r}")
    if force.cutoff is not None and not 0 < force.cutoff < math.inf:
        raise ValueError(f"the cutoff of '{name}' must be positive, not {force.cutoff}")
    return force


_MOST_SUMMED = _simt.MAX_BUFFERS - 3  # arrays in one launch


class ForceField:
    def __init__(self, system: System, forces: Sequence[Force], kernels: bool) -> None:
        self.system, self.kernels = system, kernels
        self.forces = {force.name: force for force in forces}
        names = [name for force in forces for name in {force.name, *force.terms}]
        names += [name for force in forces for name in force.item_names]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"each force needs a name of its own, and '{name}' is taken")
        self.parameters = Parameters(forces)
        self.sites = Sites(system, kernels) if len(system.site_atoms) else None
        self.charges = _simt.to_device(scaled_charges(system))
        self.periodic = system.box is not None
        self.pair_lists: list[PairList] = []
        # By force with a pair list: which of those it has. The first gives the state its slots.
        self.list_of = {f.name: self._number(f.pair_list) for f in forces if f.pair_list}
        if system.open_axes and self.list_of:
            raise ValueError(
                f"the force '{next(iter(self.list_of))}' is periodic along all box vectors or "
                "along none, and the system has an open axis"
            )
        # In nm, or zero: the longest of the pair lists', which the box must be twice as wide as.
        self.cutoff = max((each.cutoff for each in self.pair_lists), default=0.0)
        self.padded_cutoff = max((force.cutoff or 0.0 for force in forces), default=0.0)
        self._checkers = tuple(self.list_of)[:1]
        # The pair force has the most groups and the shortest, so they come last and fill the gaps.
        in_order = sorted(forces, key=lambda force: force.pair_list is not None)
        self.mergeable = tuple(f.name for f in in_order if f.merges and f.cutoff is None)
        # For what is wanted, whether the merged launch has passed its check.
        self.merges: dict[Wanted, bool] = {}

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(self.forces)

    @property
    def on_host(self) -> bool:
        return any(force.on_host for force in self.forces.values())

    @functools.cached_property
    def exclusions(self) -> list[Exclusions]:
        """Of each of the `pair_lists`."""
        return [Exclusions(self.system.atoms, each.exclusions) for each in self.pair_lists]

    def in_slots(self, group: str) -> bool:
        """Whether `evaluate` gives this group's forces in the order of the first schedule."""
        force = self.forces[group]
        return force.by_slot and bool(self.pair_lists) and not self._own_slots(force)

    def in_box(self, lists: Lists, box: mx.array) -> Lists:
        """The same lists in another box, where less of their skin is left."""
        if not (self.periodic and lists.schedules):
            return lists
        return lists._replace(schedules=tuple(each.in_box(box) for each in lists.schedules))

    def check(self, at: Configuration) -> None:
        for force in self.forces.values():
            force.check(self._for(force, at))

    def named(self, groups: Sequence[str]) -> tuple[str, ...]:
        """These groups, or all if none is named."""
        for group in groups:
            if group not in self.forces:
                known = ", ".join(self.forces)
                raise ValueError(f"there is no force group '{group}', only {known}")
            if groups.count(group) > 1:
                raise ValueError(f"the force group '{group}' is named twice")
        return tuple(groups) or self.groups

    def with_checkers(self, groups: tuple[str, ...]) -> tuple[str, ...]:
        """With a force that checks the first schedule, if that vouches for a list of these."""
        relies = any(self.forces[group].cutoff is not None for group in groups)
        return tuple(dict.fromkeys(groups + self._checkers)) if relies else groups

    def evaluate(
        self, group: str, at: Configuration, wanted: Wanted, expired: bool = False
    ) -> Contribution:
        """With forces and energies in four columns. `at.parameters` are those of the state.

        `expired` says that another force has found its list to have expired.
        """
        force = self.forces[group]
        # What follows an expired list is NaN, and is thrown away. Code on the host is spared it.
        if expired or ((force.on_host or not self.kernels) and self._has_lost_atoms(at)):
            result = self._of_lost_atoms(force, at)
        else:
            try:
                result = self._evaluated(force, self._for(force, at), wanted)
            except ValueError:  # a library checks positions that have values, as on the CPU
                if _simt.in_transform() or not self._has_lost_atoms(at):
                    raise
                result = self._of_lost_atoms(force, at)
        if force.cutoff is not None and self.kernels:
            pairs = at.lists.padded[group]
            return with_own_check(result, at, pairs, self.padded_cutoff, self.periodic)
        return result

    def evaluate_all(
        self, wanted: Mapping[str, Wanted], at: Configuration
    ) -> dict[str, Contribution]:
        """Each of these groups, in as few launches as can be."""
        results = {}
        # A replay costs the host nothing for each launch, and runs separate ones side by side.
        if self.merges and not (_simt.is_vmappable() or _simt.is_recording()):
            (first, *others) = (wanted.get(group) for group in self.mergeable)
            if first is not None and self.merges.get(first) and all(w == first for w in others):
                results = self.evaluate_merged(self.mergeable, at, first)
        # Forces on the host come last, and are spared a step that will be run again.
        for group in sorted(wanted, key=lambda group: self.forces[group].on_host):
            if group not in results:
                expired = self.forces[group].on_host and any(map(has_expired, results.values()))
                results[group] = self.evaluate(group, at, wanted[group], expired)
        return {group: results[group] for group in wanted}

    def evaluate_merged(
        self, groups: Sequence[str], at: Configuration, wanted: Wanted
    ) -> dict[str, Contribution]:
        forces = [self.forces[group] for group in groups]
        each = [functools.partial(self._evaluated, f, self._for(f, at), wanted) for f in forces]
        return dict(zip(groups, _simt.merged(each), strict=True))

    def sum_forces(self, forces: Mapping[str, mx.array], lists: Lists) -> mx.array:
        """(atoms, 4): the sum of these groups, with virtual sites still bearing their own."""
        slotted = tuple(map(self.in_slots, forces))
        if self.kernels and lists.schedule and any(slotted) and len(forces) <= _MOST_SUMMED:
            arrays = {f"array{k}": array for k, array in enumerate(forces.values())}
            atoms, places = self.system.atoms, lists.schedule.places
            return _summing(slotted)(atoms, **arrays, places=places, totals=(atoms, 4))[0]
        terms = [f for group, f in forces.items() if not self.in_slots(group)]
        if by_slot := [f for group, f in forces.items() if self.in_slots(group)]:
            terms.append(by_atom(sum(by_slot[1:], by_slot[0]), lists, self.system.atoms))
        return sum(terms[1:], terms[0])

    def total_force(self, forces: Mapping[str, mx.array], at: Configuration) -> mx.array:
        """As `sum_forces`, with the force on each virtual site passed to its parents."""
        total = self.sum_forces(forces, at.lists)
        return self.sites.spread(at.near_box, at.corrections, total) if self.sites else total

    def by_slot(self, near_box: mx.array, corrections: mx.array, lists: Lists) -> mx.array:
        """The state's positions in the order of the first schedule, if a force wants one."""
        return self._packed(near_box, corrections, lists) if self.pair_lists else near_box

    def energy_terms(self, shares: Mapping[str, mx.array], box: Floats) -> dict[str, float]:
        """Each term of these groups in kJ/mol, summed in float64."""
        return self.terms_of(shares, column_sums(*shares.values()), box)

    def terms_of(
        self, groups: Iterable[str], summed_shares: list[Floats], box: Floats
    ) -> dict[str, float]:
        """`energy_terms`, from the column sums of each group's shares."""
        terms = {}
        for group, sums in zip(groups, summed_shares, strict=True):
            for name, term in self.forces[group].terms.items():
                summed = 0.0 if term.column is None else float(sums[term.column])
                uniform = term.times_volume and term.times_volume / volume_of(box)
                terms[name] = summed + term.constant + uniform
        return terms

    def itemized(self, terms: Mapping[str, float], at: Configuration) -> dict[str, float]:
        """`terms`, with those split up that a step sums as one."""
        items: dict[str, float] = {}
        rest = dict(terms)
        for force in self.forces.values():
            if (shares := force.itemized_energies(self._for(force, at))) is not None:
                columns = (array.reshape(-1, 1) for array in shares.values())
                items |= zip(shares, (float(s[0]) for s in column_sums(*columns)), strict=True)
                rest = {name: energy for name, energy in rest.items() if name not in force.terms}
        return items | rest

    def collective_variables(self, group: str, at: Configuration) -> Mapping[str, mx.array]:
        force = self.forces[self.named([group])[0]]
        return force.collective_variables(self._for(force, at))

    def times_volume(self, groups: Iterable[str]) -> float:
        """The energy of these groups that goes as 1 / V, times V."""
        return sum(term.times_volume for g in groups for term in self.forces[g].terms.values())

    def suits(self, edges: Floats) -> bool:
        return all(force.suits(edges) for force in self.forces.values())

    def follow_box(self, box: Floats) -> bool:
        """Returns whether any force has changed, which makes compiled code out of date."""
        return any([force.follow_box(box) for force in self.forces.values()])  # noqa: C419

    def _has_lost_atoms(self, at: Configuration) -> bool:
        furthest = FURTHEST if self.periodic else FURTHEST_WITHOUT_BOX
        return not _simt.to_host((mx.abs(at.near_box) < furthest).all())

    def _of_lost_atoms(self, force: Force, at: Configuration) -> Contribution:
        lost = mx.full((len(at.by_slot if self.in_slots(force.name) else at.near_box), 4), math.nan)
        given = self.parameters.of_force(force, dict(at.parameters))
        return Contribution(lost, lost, mx.full((3, 3), math.nan), map_numbers(_lost, given))

    def _evaluated(self, force: Force, at: Configuration, wanted: Wanted) -> Contribution:
        atoms = len(at.near_box)
        rows = len(at.by_slot) if force.by_slot else atoms
        result = checked(force, force.evaluate(at, wanted), wanted, rows, at.parameters)
        if self._own_slots(force):
            return result._replace(forces=by_atom(result.forces, at.lists, atoms))
        return result

    def _number(self, wanted: PairList) -> int:
        """Its place among `pair_lists`, to which it is added if it is new."""
        for number, known in enumerate(self.pair_lists):
            if same_pairs(known, wanted):
                return number
        self.pair_lists.append(wanted)
        return len(self.pair_lists) - 1

    def _own_slots(self, force: Force) -> bool:
        """Whether it works in another order than the state keeps, and so is packed for."""
        return force.by_slot and (not self.pair_lists or self.list_of.get(force.name, 0) > 0)

    def _packed(self, near_box: mx.array, corrections: mx.array, lists: Lists) -> mx.array:
        """Without a schedule, slots are atoms."""
        if lists.schedule:
            return lists.schedule.pack(near_box, self.charges, corrections)
        return mx.pad(near_box + corrections, [(0, -len(near_box) % 8), (0, 0)])

    def _for(self, force: Force, at: Configuration) -> Configuration:
        if self._own_slots(force) or self.list_of.get(force.name):
            lists = at.lists._replace(
                schedules=at.lists.schedules[self.list_of.get(force.name, 0) :]
            )
            at = at._replace(lists=lists, by_slot=self._packed(at.near_box, at.corrections, lists))
        neighbors = at.lists.padded.get(force.name)
        if neighbors is not None and not self.kernels:  # where nothing vouches for an old list
            neighbors.update(at.positions, at.box if self.periodic else None)
            neighbors = neighbors.padded
        values = self.parameters.for_evaluation(force, dict(at.parameters))
        at = at._replace(parameters=values, neighbors=neighbors)
        return at._replace(precomputed=force.precompute(at))


@functools.cache
def _summing(by_slot: tuple[bool, ...]) -> _simt.Kernel:
    macros = [f"  BY_{'SLOT' if each else 'ATOM'}(array{k})\n" for k, each in enumerate(by_slot)]
    inputs = "".join(f"IN(float) array{k}, " for k in range(len(by_slot)))
    fragments = {"inputs": inputs, "program": "".join(macros)}
    return _simt.Kernel(Path(__file__).parent / "sum_forces.h", fragments=fragments, grain=4096)


def same_pairs(first: PairList, second: PairList) -> bool:
    one, other = (np.unique(pair_keys(each.exclusions)) for each in (first, second))
    return first.cutoff == second.cutoff and np.array_equal(one, other)


def by_atom(by_slot: mx.array, lists: Lists, atoms: int) -> mx.array:
    return lists.schedule.to_atoms(by_slot, atoms) if lists.schedule else by_slot[:atoms]


def _lost(array: mx.array) -> mx.array:
    return mx.full(array.shape, math.nan)


def checked(
    force: Force, result: Contribution, wanted: Wanted, rows: int, parameters: Mapping[str, Any]
) -> Contribution:
    """As float32 MLX arrays, with forces and energies in four columns."""
    name = force.name
    if not isinstance(result, Contribution):
        kind = type(result).__name__
        raise ValueError(f"the force '{name}' must return an mlx_md.Contribution, not {kind}")
    forces, energies, virial = as_array(result.forces), None, None
    if forces.shape not in ((rows, 3), (rows, 4)):
        raise ValueError(f"the forces of '{name}' have shape {forces.shape}, not {(rows, 3)}")
    if wanted.energies:
        if result.energies is None:
            raise ValueError(f"the force '{name}' gave no energy")
        energies = _four_columns(_shares(force, as_array(result.energies)))
    if wanted.virial:
        if result.virial is None:
            raise ValueError(f"the force '{name}' gave no virial, which the pressure needs")
        if (virial := as_array(result.virial)).shape != (3, 3):
            raise ValueError(f"the virial of '{name}' has shape {virial.shape}, not (3, 3)")
    derivatives = {}
    for word in result.derivatives.keys() & wanted.derivatives if wanted.derivatives else ():
        derivatives[word] = map_numbers(as_array, result.derivatives[word])
        got, due = ([a.shape for a in numbers_of(t[word])] for t in (derivatives, parameters))
        if got != due:
            raise ValueError(f"the derivative of '{name}' by '{word}' has shapes {got}, not {due}")
    return Contribution(_four_columns(forces), energies, virial, derivatives, result.skin_used)


def _shares(force: Force, energies: mx.array) -> mx.array:
    """(shares, columns), as `Contribution` describes them."""
    one_term = energies.ndim < 2 or type(force).terms is Force.terms
    shares = energies.reshape(-1, 1) if one_term else energies
    least = 1 + max((term.column or 0 for term in force.terms.values()), default=0)
    if shares.ndim > 2 or not least <= shares.shape[1] <= 4:
        raise ValueError(
            f"the energies of '{force.name}' have shape {energies.shape}, not (shares, up to 4) "
            "with a column for each of its `terms`"
        )
    return shares if len(shares) else mx.zeros((1, 4))


def _four_columns(array: mx.array) -> mx.array:
    if array.dtype != mx.float32:
        array = array.astype(mx.float32)
    missing = 4 - array.shape[1]
    return mx.pad(array, [(0, 0), (0, missing)]) if missing else array

"""The state behind an integrator's parts, which does no arithmetic until its result is needed.

A part only adds to what is pending. When forces, positions or velocities are needed, all that has
gathered becomes one kernel. Reading a state changes how it is held, and not what it means.
"""

import copy
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import mlx.core as mx

from ..forces.energy import Energies
from ..forces.force_field import ForceField
from ..forces.interface import Configuration, Contribution, Lists, Wanted
from .choice import chosen
from .molecules import Molecules
from .program import Part
from .snapshot import Snapshot
from .update import MOST_ARRAYS, Updater


class Dynamics(NamedTuple):
    """What is the same in every step of a simulation."""

    forces: ForceField
    updater: Updater
    molecules: Molecules
    masses: mx.array  # (atoms, 1)
    degrees_of_freedom: int
    stops_center_of_mass: bool
    has_temperature: bool

    @property
    def kernels(self) -> bool:
        return self.forces.kernels


@dataclass
class StepRecord:
    """Shared by all states of one step or move.

    Each set of positions within it is a stop, named by the `label` and a count from 0. At those in
    `rebuild_at`, the lists would not reach, so `rebuild` makes new ones before any force is
    computed. If there are any such, it also does so after every jump of the positions or the box.
    """

    settings: mx.array
    label: str = ""
    rebuild_at: Collection[str] = ()
    rebuild: Callable[[Snapshot], tuple[Snapshot, Lists]] | None = None
    drawn: mx.array | None = None  # a move's random numbers from the host
    purposes: int = 0  # each draw of random numbers has a purpose of its own
    stops: int = 0
    skin_used: dict[str, mx.array] = field(default_factory=dict)  # by stop
    # Those stops, with the number of each schedule and the force of each padded list.
    checked: set[tuple[str, int | str]] = field(default_factory=set)
    # What it began with, which no trial can have spoilt.
    first_lists: Lists = field(init=False)
    first_box: mx.array = field(init=False)

    def new_purpose(self) -> int:
        self.purposes += 1
        return self.purposes - 1

    def new_stop(self) -> str:
        self.stops += 1
        return f"{self.label}{self.stops - 1}"


class LazyState:
    def __init__(
        self, dynamics: Dynamics, snapshot: Snapshot, lists: Lists, record: StepRecord
    ) -> None:
        self.dynamics, self.snapshot, self.lists, self.record = dynamics, snapshot, lists, record
        self._pending: tuple[Part, ...] = ()
        self._drifted: float | None = None  # steps since the positions were last constrained
        if not record.stops:
            record.first_lists, record.first_box = lists, snapshot.box
        self._stop, self._rebuilt = record.new_stop(), False
        self.jumped = False  # since the lists were made, other than by drifting

    # What is added

    def then(self, part: Part) -> "LazyState":
        state: LazyState = copy.copy(self)
        if len({id(f) for each in (*self._pending, part) for f in each.arrays}) > MOST_ARRAYS:
            state.settled()
        if part.kind == "constrain_velocities":
            state._constrain_positions()
        elif part.kind in ("drift", "place"):
            state._drifted = (self._drifted or 0.0) + part.fraction
        state._pending += (part,)
        return state

    def constrained(self) -> "LazyState":
        state: LazyState = copy.copy(self)
        state._constrain_positions()
        return state

    def kicked(self, fraction: float, groups: tuple[str, ...]) -> "LazyState":
        field, forces = self.dynamics.forces, self.forces(groups)
        if field.sites or not field.kernels or len(forces) > MOST_ARRAYS:
            total = field.total_force(forces, self.snapshot.configuration(self.lists))
            return self.then(Part("kick", fraction, by_atom=(total,)))
        by_atom = tuple(f for group, f in forces.items() if not field.in_slots(group))
        by_slot = tuple(f for group, f in forces.items() if field.in_slots(group))
        return self.then(Part("kick", fraction, by_atom=by_atom, by_slot=by_slot))

    def with_snapshot(self, snapshot: Snapshot) -> "LazyState":
        """With other parameters, variables or velocities, at the same positions."""
        state: LazyState = copy.copy(self)
        state.snapshot = snapshot
        return state

    def displaced(self, displacement: mx.array) -> "LazyState":
        """With (atoms, 3) added to the unwrapped positions, and the constraints met there."""
        snapshot, rest = self.dynamics.molecules.with_crossings(self.settled(), displacement)
        state = self.with_snapshot(snapshot).then(Part("place", vectors=(rest,))).constrained()
        state.jumped = True
        return state

    def deformed(self, strain: mx.array, by_barostat: bool) -> "LazyState":
        """The barostat's strain is small and finite, and molecules follow their anchors in it."""
        self.require_box("scaling the box")
        molecules, kernels = self.dynamics.molecules, self.dynamics.kernels
        snapshot = molecules.deformed(self.settled(), strain, by_barostat, kernels)
        box = snapshot.box if by_barostat else self._finite(snapshot.box)
        return self._elsewhere(snapshot, self.dynamics.forces.in_box(self.lists, box), pack=True)

    def chosen(self, condition: mx.array, other: "LazyState") -> "LazyState":
        """This state if `condition` holds, and otherwise `other`."""
        first, second, kernels = self.settled(), other.settled(), self.dynamics.kernels
        any_type = [(s.parameters, s.variables, s.images) for s in (first, second)]
        parameters, variables, images = chosen(condition, any_type[0], any_type[1], kernels=False)
        # What is in the order of slots is of use only if both have the same order.
        same_order = self.lists.prepared is other.lists.prepared
        shapes = {group: shares.shape for group, shares in second.energies.items()}
        alike = [g for g, shares in first.energies.items() if shares.shape == shapes.get(g)]
        sides = []
        for state, own in (self, first), (other, second):
            forces = {g: own.forces[g] for g in first.forces if g in second.forces}
            energies = {g: own.energies[g] for g in alike}
            own = own._replace(forces=forces, energies=energies, parameters={}, variables={})
            own = own._replace(images=images)
            if not same_order:
                own = own.forgetting()._replace(by_slot=first.by_slot)
            sides.append((own, state.lists.schedules if same_order else ()))
        snapshot, schedules = chosen(condition, sides[0], sides[1], kernels)
        snapshot = snapshot._replace(parameters=parameters, variables=variables)
        if same_order:
            state = self._elsewhere(snapshot, self.lists._replace(schedules=schedules), pack=False)
            state.jumped = self.jumped or other.jumped
            return state
        lists = self.dynamics.forces.in_box(self.record.first_lists, self._finite(snapshot.box))
        return self._elsewhere(snapshot, lists, pack=True)

    # What is read

    def require_box(self, what: str) -> None:
        if not self.dynamics.forces.periodic:
            raise ValueError(f"{what} needs a periodic box, and the system has none")

    def forces(self, groups: tuple[str, ...]) -> dict[str, mx.array]:
        """(atoms or slots, 4) for each of these groups, or of all. Each is computed once."""
        groups = self._know(groups, Wanted())
        return {group: self.snapshot.forces[group] for group in groups}

    def energies(self, groups: tuple[str, ...]) -> Energies:
        groups = self._know(groups, Wanted(energies=True))
        return Energies({g: self.snapshot.energies[g] for g in groups}, self.snapshot.box)

    def contributions(self, groups: tuple[str, ...], wanted: Wanted) -> dict[str, Contribution]:
        """Computed anew, and not kept."""
        field, at = self.dynamics.forces, self.configuration()
        asked = {g: wanted if g in groups else Wanted() for g in field.with_checkers(groups)}
        results = self._evaluate(asked, at)
        return {group: results[group] for group in groups}

    def configuration(self) -> Configuration:
        """At the positions that all parts so far lead to, with lists that are meant to reach."""
        if any(part.moves for part in self._pending) or self._drifted is not None:
            self.settled()
        stops = self.record.rebuild_at
        if stops and not self._rebuilt and (self.jumped or self._stop in stops):
            assert self.record.rebuild is not None
            box = self.settled().box
            rebuilt, self.lists = self.record.rebuild(self.snapshot._replace(box=self._finite(box)))
            self.snapshot, self._rebuilt, self.jumped = rebuilt._replace(box=box), True, False
        return self.snapshot.configuration(self.lists)

    def settled(self, ends_step: bool = False) -> Snapshot:
        """Do all that is pending."""
        self._constrain_positions()
        if self._pending or ends_step:
            field, moves = self.dynamics.forces, any(part.moves for part in self._pending)
            packs = moves and bool(self.lists.schedules) and not field.sites
            self.snapshot = self.dynamics.updater.apply(
                self._pending, self.snapshot, self.record.settings, self.lists, packs, ends_step
            )
            self._pending = ()
            if moves:
                self._stop, self._rebuilt = self.record.new_stop(), False
                self.snapshot = self.snapshot if packs else packed(field, self.snapshot, self.lists)
        return self.snapshot

    def _know(self, groups: tuple[str, ...], wanted: Wanted) -> tuple[str, ...]:
        field = self.dynamics.forces
        groups, at = field.named(groups), self.configuration()
        forces, energies = dict(self.snapshot.forces), dict(self.snapshot.energies)
        asked = {g: wanted if g in groups else Wanted() for g in field.with_checkers(groups)}
        asked = {g: w for g, w in asked.items() if g not in (energies if w.energies else forces)}
        for group, result in self._evaluate(asked, at).items():
            forces[group] = result.forces
            if asked[group].energies and result.energies is not None:
                energies[group] = result.energies
        self.snapshot = self.snapshot._replace(forces=forces, energies=energies)
        return groups

    def _evaluate(self, wanted: dict[str, Wanted], at: Configuration) -> dict[str, Contribution]:
        field, record = self.dynamics.forces, self.record
        results = field.evaluate_all(wanted, at)
        for group, result in results.items():
            check = self._stop, group if group in at.lists.padded else field.list_of.get(group, 0)
            if (used := result.skin_used) is not None and check not in record.checked:
                record.checked.add(check)
                if self._stop in record.skin_used:
                    used = mx.concatenate([record.skin_used[self._stop], used])
                record.skin_used[self._stop] = used
        return results

    def _constrain_positions(self) -> None:
        if self._drifted is not None:
            self._pending += (Part("constrain_positions", self._drifted and 1 / self._drifted),)
            self._drifted = None

    def _elsewhere(self, snapshot: Snapshot, lists: Lists, pack: bool) -> "LazyState":
        if pack:
            snapshot = packed(self.dynamics.forces, snapshot, lists)
        state = LazyState(self.dynamics, snapshot, lists, self.record)
        state.jumped = True
        return state

    def _finite(self, box: mx.array) -> mx.array:
        """For the lists, so that they report lost positions, and not that they have expired."""
        first = self.record.first_box
        return box if box is first else mx.where(mx.isfinite(box), box, first)


def with_sites(field: ForceField, snapshot: Snapshot) -> Snapshot:
    """With the virtual sites placed."""
    if field.sites is None:
        return snapshot
    near_box, corrections = field.sites.place(snapshot.near_box, snapshot.corrections)
    return snapshot._replace(near_box=near_box, corrections=corrections)


def packed(field: ForceField, snapshot: Snapshot, lists: Lists) -> Snapshot:
    """After atoms have moved: with the virtual sites placed, and `by_slot` up to date."""
    snapshot = with_sites(field, snapshot)
    return snapshot._replace(by_slot=field.by_slot(snapshot.near_box, snapshot.corrections, lists))

"""All the forces of a simulation, by group."""

import math
from collections.abc import Iterable, Mapping, Sequence

import mlx.core as mx

from .. import _simt
from ..model.arrays import Floats
from ..model.box import volume_of
from ..model.units import COULOMB
from ..system import System
from .interface import Configuration, Contribution, Force, Lists, Wanted
from .parameters import Parameters
from .transfer import column_sums
from .virtual_sites.sites import Sites


def scaled_charges(system: System) -> Floats:
    """Charges with which Coulomb's constant is one."""
    return system.nonbonded.charges * math.sqrt(COULOMB)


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
        self._checkers = tuple(force.name for force in forces if force.checks_lists)

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(self.forces)

    @property
    def on_host(self) -> bool:
        return any(force.on_host for force in self.forces.values())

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
        """With the force that checks the lists, if any of these relies on a list of its own."""
        relies = any(self.forces[group].cutoff is not None for group in groups)
        return tuple(dict.fromkeys(groups + self._checkers)) if relies else groups

    def evaluate(self, group: str, at: Configuration, wanted: Wanted) -> Contribution:
        """With forces and energies in four columns. `at.parameters` are those of the state."""
        force = self.forces[group]
        result = force.evaluate(self._for(force, at), wanted)
        forces, energies = result.forces, result.energies
        rows = len(at.by_slot if force.by_slot else at.near_box)
        if forces.shape not in ((rows, 3), (rows, 4)):
            raise ValueError(f"the forces of '{group}' have shape {forces.shape}, not {(rows, 3)}")
        if wanted.energies and energies is None:
            raise ValueError(f"the force '{group}' gave no energy")
        if wanted.virial and result.virial is None:
            raise ValueError(f"the force '{group}' gave no virial, which the pressure needs")
        if energies is not None:
            energies = _four_columns(energies if energies.ndim == 2 else energies.reshape(-1, 1))
        return result._replace(forces=_four_columns(forces), energies=energies)

    def sum_forces(self, forces: Mapping[str, mx.array], lists: Lists) -> mx.array:
        """(atoms, 4): the sum of these groups, with virtual sites still bearing their own."""
        terms = [f for group, f in forces.items() if not self.forces[group].by_slot]
        if by_slot := [f for group, f in forces.items() if self.forces[group].by_slot]:
            total, atoms = sum(by_slot[1:], by_slot[0]), self.system.atoms
            terms.append(lists.schedule.to_atoms(total, atoms) if lists.schedule else total[:atoms])
        return sum(terms[1:], terms[0])

    def total_force(self, forces: Mapping[str, mx.array], at: Configuration) -> mx.array:
        """As `sum_forces`, with the force on each virtual site passed to its parents."""
        total = self.sum_forces(forces, at.lists)
        return self.sites.spread(at.near_box, at.corrections, total) if self.sites else total

    def by_slot(self, near_box: mx.array, corrections: mx.array, lists: Lists) -> mx.array:
        """The positions as the pair list orders them. Without one, slots are atoms."""
        if lists.schedule:
            return lists.schedule.pack(near_box, self.charges, corrections)
        return mx.pad(near_box + corrections, [(0, -len(near_box) % 8), (0, 0)])

    def energy_terms(self, shares: Mapping[str, mx.array], box: Floats) -> dict[str, float]:
        """Each term of these groups in kJ/mol, summed in float64."""
        terms = {}
        for group, sums in zip(shares, column_sums(*shares.values()), strict=True):
            for name, term in self.forces[group].terms.items():
                summed = 0.0 if term.column is None else float(sums[term.column])
                terms[name] = summed + term.constant + term.times_volume / volume_of(box)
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

    def times_volume(self, groups: Iterable[str]) -> float:
        """The energy of these groups that goes as 1 / V, times V."""
        return sum(term.times_volume for g in groups for term in self.forces[g].terms.values())

    def suits(self, edges: Floats) -> bool:
        return all(force.suits(edges) for force in self.forces.values())

    def follow_box(self, box: Floats) -> bool:
        """Returns whether any force has changed, which makes compiled code out of date."""
        return any([force.follow_box(box) for force in self.forces.values()])  # noqa: C419

    def _for(self, force: Force, at: Configuration) -> Configuration:
        neighbors = at.lists.padded.get(force.name)
        if neighbors is not None and not self.kernels:  # where nothing vouches for an old list
            neighbors.update(at.positions, at.box)
            neighbors = neighbors.padded
        values = self.parameters.of_force(force, dict(at.parameters)) if force.parameters else {}
        return at._replace(parameters=values, neighbors=neighbors)


def _four_columns(array: mx.array) -> mx.array:
    missing = 4 - array.shape[1]
    if missing < 0:
        raise ValueError(f"a force's energies have up to four columns, not {array.shape[1]}")
    return mx.pad(array, [(0, 0), (0, missing)]).astype(mx.float32) if missing else array

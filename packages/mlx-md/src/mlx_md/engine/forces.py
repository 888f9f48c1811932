"""All the forces of a simulation, by group."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from .. import _simt
from ..bonded import Bonded
from ..custom import CustomForce, Energy
from ..files.limits import check_memory
from ..model.arrays import Floats
from ..protocols import Libraries
from ..restraints import RestraintForce
from ..sites import Sites
from ..system import System
from .frame import Frame, scaled_charges, unwrapped
from .pairs import Listed, ScheduledPairs
from .pairs_plain import PlainPairs

BY_SLOT = ("direct", "mesh")
BUILT_IN = (*BY_SLOT, "bonded")
# The names of force groups and energy terms.
RESERVED = (
    *BY_SLOT,
    *("bonded", "restraints", "bonds", "angles", "torsions", "impropers", "cmap", "pairs_14"),
    *("lennard_jones", "dispersion_correction"),
    *("coulomb_direct", "coulomb_reciprocal", "exclusion_correction"),
)


class Lists(NamedTuple):
    """What was searched for at the last rebuild."""

    pairs: Listed | None  # the plain route keeps its own
    custom: dict[str, Any]  # for each custom force with a cutoff: a padded list, or a NeighborList


class Inputs(NamedTuple):
    """What a step reads and does not change."""

    lists: Lists
    settings: mx.array
    parameters: dict[str, dict[str, Any]]  # of each custom force


class Evaluation(NamedTuple):
    forces: mx.array  # (atoms or slots, 4)
    energies: mx.array | None = None  # shares to sum; see `evaluate`
    wear: mx.array | None = None


class ForceField:
    def __init__(
        self,
        system: System,
        box: Floats,
        libraries: Libraries,
        restraints: RestraintForce | None,
        custom: Sequence[CustomForce],
        kernels: bool,
    ) -> None:
        self.system, self.restraints, self.kernels = system, restraints, kernels
        self.libraries = libraries
        self.plan_mesh(box)
        long_range = self.long_range
        self.custom = {force.name: force for force in custom}
        if len(self.custom) < len(custom) or self.custom.keys() & set(RESERVED):
            raise ValueError(f"each custom force needs a name of its own, and none of {RESERVED}")
        alpha = long_range.alpha
        self.pairs: Any = (ScheduledPairs if kernels else PlainPairs)(system.nonbonded, alpha)
        self.bonded = Bonded(system, alpha, kernels)
        self.sites = Sites(system, kernels) if len(system.site_atoms) else None
        charges = scaled_charges(system)
        self.charges = _simt.to_device(charges)
        in_one, in_two = (long_range.constant_energy(charges, volume) for volume in (1.0, 2.0))
        self.self_energy, self.background = 2 * in_two - in_one, 2 * (in_one - in_two)
        self.dispersion = system.nonbonded.dispersion  # like the background, over the volume

    @property
    def groups(self) -> tuple[str, ...]:
        return (*BUILT_IN, *["restraints"] * bool(self.restraints), *self.custom)

    def plan_mesh(self, box: Floats) -> None:
        long_range = self.libraries.long_range(self.system, box)
        check_memory(self.system.atoms, getattr(long_range, "grid", (0, 0, 0)))
        self.long_range, self.planned_box = long_range, box

    def follow(self, box: Floats) -> bool:
        """Plan the mesh again if `box` has outgrown it, or shrunk far. Returns whether it did."""
        change = np.linalg.norm(box, axis=1) / np.linalg.norm(self.planned_box, axis=1)
        if change.max() < 1.05 and change.prod() > 0.75:
            return False
        self.plan_mesh(box)
        return True

    def with_sites(self, frame: Frame) -> Frame:
        if self.sites is None:
            return frame
        positions, corrections = self.sites.place(frame.positions, frame.corrections)
        return frame._replace(positions=positions, corrections=corrections)

    def packed(self, frame: Frame, lists: Lists) -> Frame:
        """After atoms have moved: with the virtual sites placed and the rows up to date."""
        frame = self.with_sites(frame)
        return frame._replace(rows=self.pairs.pack(lists.pairs, frame, self.charges))

    def evaluate(self, group: str, frame: Frame, inputs: Inputs, energy: bool) -> Evaluation:
        """Energies are one column, but for "direct": Lennard-Jones, Coulomb, zero and virial."""
        if group == "direct":
            forces, wear, sums, _ = self.pairs.evaluate(inputs.lists.pairs, frame, energy)
            if not energy:
                return Evaluation(forces, wear=wear)
            return Evaluation(forces, sums, wear)
        if group == "mesh":
            rows = self.long_range.mesh(frame.rows, frame.box)
        elif group == "bonded":
            rows = self.bonded.compute(frame.positions, frame.corrections)
        elif group == "restraints" and self.restraints:
            rows = self.restraints.compute(frame, inputs.settings)
        elif group in self.custom:
            function = self.custom_energy(group, frame, inputs)
            value, gradient = mx.value_and_grad(function)(unwrapped(frame))
            return Evaluation(mx.pad(-gradient, [(0, 0), (0, 1)]), value.reshape(1, 1))
        else:
            raise ValueError(f"there is no force group '{group}', only {', '.join(self.groups)}")
        return Evaluation(rows, rows[:, 3:] if energy else None)

    def total(self, forces: dict[str, mx.array], frame: Frame, lists: Lists) -> mx.array:
        """The sum of groups, (atoms, 4), with those on virtual sites passed to their parents."""
        terms = [f for group, f in forces.items() if group not in BY_SLOT]
        if by_slot := [f for group, f in forces.items() if group in BY_SLOT]:
            terms.append(self.pairs.to_atoms(lists.pairs, sum(by_slot[1:], by_slot[0])))
        total = sum(terms[1:], terms[0])
        return self.sites.spread(frame.positions, frame.corrections, total) if self.sites else total

    def custom_energy(self, name: str, frame: Frame, inputs: Inputs) -> Energy:
        """The energy of a custom force as a function of the unwrapped positions alone."""
        force, arguments = self.custom[name], [frame.box]
        if force.cutoff is not None:
            neighbors = inputs.lists.custom[name]
            if not self.kernels:
                neighbors.update(unwrapped(frame), frame.box)
            arguments.append(neighbors if self.kernels else neighbors.padded)

        def energy(positions: mx.array) -> mx.array:
            value = force.energy(positions, *arguments, **inputs.parameters[name])
            if not isinstance(value, mx.array) or value.size != 1:
                raise ValueError(f"the energy of '{name}' must be one MLX number: {value!r}")
            return value.reshape(())

        return energy

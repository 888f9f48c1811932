"""The arrays that a step reads and replaces."""

from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _simt
from ..forces.force_field import scaled_charges
from ..forces.geometry import two_sum
from ..forces.interface import Configuration, Lists
from ..forces.parameters import Values
from ..forces.transfer import rows_of
from ..model.arrays import Floats
from ..system import System


class Snapshot(NamedTuple):
    """One replica between two steps. Atoms are in the system's order, and molecules are whole."""

    near_box: mx.array  # (atoms, 4): positions, and the charge times the root of Coulomb's constant
    corrections: mx.array  # (atoms, 4): what float32 has lost of each position
    velocities: mx.array  # (atoms, 4): the last turns from 0 to 1 + an atom that has failed
    clock: mx.array  # see `new_clock`
    images: mx.array  # (atoms, 3) int32: unwrapped positions are these times the box further on
    box: mx.array  # (3, 3)
    by_slot: mx.array  # (slots, 4): `near_box` as the pair list orders and wraps it
    forces: dict[str, mx.array]  # those that are known at these positions, by group
    energies: dict[str, mx.array]  # and the shares of the energy
    parameters: Values
    variables: dict[str, mx.array]

    def configuration(self, lists: Lists) -> Configuration:
        """For the force field, which gives each force its own parameters and neighbors."""
        return Configuration(
            self.box,
            self.parameters,
            None,
            self.near_box,
            self.corrections,
            self.images,
            self.by_slot,
            lists,
        )

    def forgetting(self, *groups: str) -> "Snapshot":
        """Without what is known of these groups' forces and energies, or of any."""
        forces, energies = (
            {group: array for group, array in known.items() if groups and group not in groups}
            for known in (self.forces, self.energies)
        )
        return self._replace(forces=forces, energies=energies)

    def with_parameters(self, values: Values) -> "Snapshot":
        return self.forgetting()._replace(parameters=self.parameters | values)

    def unlisted(self) -> "Snapshot":
        """Without anything that is in the order of a pair list."""
        return self.forgetting()._replace(by_slot=self.near_box)

    def moved(self, displacement: mx.array) -> "Snapshot":
        """Add (atoms, 4), with a last column of zero, without loss.

        `by_slot` and the virtual sites are left out of date.
        """
        total, lost = two_sum(self.near_box, displacement)
        return self._replace(
            near_box=total, corrections=self.corrections + lost, forces={}, energies={}
        )


def new_snapshot(
    system: System,
    near_box: Floats,
    images: Floats,
    velocities: Floats,
    box: Floats,
    clock: mx.array,
) -> Snapshot:
    """With no parameters or variables, and `by_slot` not yet set."""
    rounded = near_box.astype(np.float32).astype(np.float64)
    rows = rows_of(rounded, scaled_charges(system))
    return Snapshot(
        near_box=rows,
        corrections=rows_of(near_box - rounded),
        velocities=rows_of(velocities),
        clock=clock,
        images=_simt.to_device(images, np.int32),
        box=_simt.to_device(box),
        by_slot=rows,
        forces={},
        energies={},
        parameters={},
        variables={},
    )

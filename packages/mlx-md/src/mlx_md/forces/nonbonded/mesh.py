"""The long-range part of the Ewald sum."""

from collections.abc import Callable, Mapping
from typing import Any

import mlx.core as mx
import numpy as np

from ...model.arrays import Floats
from ...system import System
from ..force_field import scaled_charges
from ..interface import Configuration, Contribution, Force, Term, Wanted
from ..libraries import LongRange
from ..transfer import as_numpy

# The mesh is planned again once an edge has grown by this factor, or the volume has shrunk by this.
LONGER, SMALLER = 1.05, 0.75
# That is looked at only now and then. With an edge this much longer, it cannot wait.
TOO_LONG = 1.15


class Mesh(Force):
    """`plan` makes the solver for a box."""

    name = "mesh"
    conserves_momentum = by_slot = True  # to the mesh's accuracy

    def __init__(self, system: System, box: Floats, plan: Callable[[Floats], LongRange]) -> None:
        self._plan = plan
        self.restore(box.tolist())
        charges = scaled_charges(system)
        in_one, in_two = (self.long_range.constant_energy(charges, volume) for volume in (1.0, 2.0))
        self._term = Term(3, constant=2 * in_two - in_one, times_volume=2 * (in_one - in_two))

    @property
    def terms(self) -> Mapping[str, Term]:
        return {"coulomb_reciprocal": self._term}

    @property
    def grid(self) -> tuple[int, int, int]:
        return getattr(self.long_range, "grid", (0, 0, 0))

    @property
    def route(self) -> str:
        return getattr(self.long_range, "route", "kernels")

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        if not wanted.virial:
            rows = self.long_range.mesh(at.by_slot, at.box)
            return Contribution(rows, rows if wanted.energies else None)
        if mesh_virial := getattr(self.long_range, "mesh_virial", None):
            rows, virial = mesh_virial(at.by_slot, at.box)
            return Contribution(rows, rows, virial)
        rows, atoms = self.long_range.mesh(at.by_slot, at.box), at.near_box
        positions, charges, box = (as_numpy(a) for a in (atoms[:, :3], atoms[:, 3], at.box))
        on_host = self.long_range.reciprocal(positions, charges, box, True).virial
        return Contribution(rows, rows, mx.array(np.asarray(on_host, np.float32)))

    def suits(self, edges: Floats) -> bool:
        return bool((edges < TOO_LONG * self._edges).all())

    def follow_box(self, box: Floats) -> bool:
        change = np.linalg.norm(box, axis=1) / self._edges
        if change.max() < LONGER and change.prod() > SMALLER:
            return False
        self.restore(box.tolist())
        return True

    def saved(self) -> Any:
        return self._box.tolist()

    def restore(self, saved: Any) -> None:
        self.long_range, self._box = self._plan(np.array(saved)), np.array(saved)
        self._edges = np.linalg.norm(self._box, axis=1)
        self.identity = self.long_range.alpha, self.grid

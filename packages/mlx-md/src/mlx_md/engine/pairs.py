"""Lennard-Jones and screened Coulomb forces over a schedule."""

import functools
from pathlib import Path
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from mlx_neighbor import PairKernel, PairSums, Schedule

from .. import _simt
from ..system import MixedLennardJones, Nonbonded
from .frame import Frame
from .screening import horner, mesh_polynomials

_PAIR = (Path(__file__).parents[1] / "kernels" / "nonbonded.h").read_text()


class Listed(NamedTuple):
    schedule: Schedule
    parameters: mx.array  # (slots, 2)


class ScheduledPairs:
    def __init__(self, nonbonded: Nonbonded, alpha: float) -> None:
        lj = nonbonded.lennard_jones
        if isinstance(lj, MixedLennardJones):
            parameters = [lj.sigma / 2 * (lj.epsilon > 0), np.sqrt(48 * lj.epsilon)]
            self._table = None
        else:
            parameters = [lj.types * len(lj.c12), lj.types]
            table = np.stack([12 * lj.c12, 6 * lj.c6], axis=-1)
            self._table = _simt.to_device(np.pad(table.ravel(), (0, 8)))
        self._parameters = _simt.to_device(np.column_stack(parameters))
        self._kernel = _kernel(alpha, nonbonded.cutoff, nonbonded.switch, self._table is not None)

    def listed(self, schedule: Schedule) -> Listed:
        return Listed(schedule, schedule.to_slots(self._parameters))

    def in_box(self, listed: Listed, box: mx.array) -> Listed:
        return listed._replace(schedule=listed.schedule.in_box(box))

    def places(self, listed: Listed) -> mx.array:
        return listed.schedule.places

    def pack(self, listed: Listed, frame: Frame, charges: mx.array) -> mx.array:
        return listed.schedule.pack(frame.positions, charges, frame.corrections)

    def to_atoms(self, listed: Listed, values: mx.array) -> mx.array:
        return listed.schedule.to_atoms(values, len(self._parameters))

    def evaluate(self, listed: Listed, frame: Frame, energy: bool) -> PairSums:
        return self._kernel(listed.schedule, frame.rows, listed.parameters, self._table, energy)


@functools.cache
def _kernel(alpha: float, cutoff: float, switch: float | None, table: bool) -> PairKernel:
    force, energy = mesh_polynomials(alpha, cutoff)
    defines = {
        "TABLE": str(int(table)),
        "PAIR_CUTOFF": f"{cutoff:.9e}f",
        "MESH_FORCE": horner(force),
        "MESH_ENERGY": horner(energy),
    } | ({} if switch is None else {"SWITCH": f"{switch:.9e}f"})
    return PairKernel("".join(f"#define {k} {v}\n" for k, v in defines.items()) + _PAIR)

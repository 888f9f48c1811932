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

_KERNELS = Path(__file__).parents[1] / "kernels"
_PAIR, _IMPULSE = ((_KERNELS / name).read_text() for name in ("nonbonded.h", "cutoff_impulse.h"))

# The shell in which pairs are taken to be crossing the cutoff, as a share of the cutoff. A wider
# one has less noise; with this one, the bias is under 1% of the impulse in a Lennard-Jones liquid.
IMPULSE_SHELL = 0.04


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
        variant = alpha, nonbonded.cutoff, nonbonded.switch, self._table is not None
        self._kernel, self._impulse = _kernel(*variant, False), _kernel(*variant, True)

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

    def impulse(self, listed: Listed, frame: Frame) -> PairSums:
        """The forces and virial of the energy's step at the cutoff; see cutoff_impulse.h."""
        return self._impulse(listed.schedule, frame.rows, listed.parameters, self._table, True)


@functools.cache
def _kernel(
    alpha: float, cutoff: float, switch: float | None, table: bool, impulse: bool
) -> PairKernel:
    force, energy = mesh_polynomials(alpha, cutoff)
    defines = {
        "TABLE": str(int(table)),
        "PAIR_CUTOFF": f"{cutoff:.9e}f",
        "MESH_FORCE": horner(force),
        "MESH_ENERGY": horner(energy),
    } | ({} if switch is None else {"SWITCH": f"{switch:.9e}f"})
    source = _PAIR
    if impulse:
        defines["SHELL"] = f"{IMPULSE_SHELL * cutoff:.9e}f"
        source = f"#define pair potential\n{_PAIR}#undef pair\n{_IMPULSE}"
    return PairKernel("".join(f"#define {k} {v}\n" for k, v in defines.items()) + source)

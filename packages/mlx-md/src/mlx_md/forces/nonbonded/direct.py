"""Lennard-Jones and screened Coulomb forces between the pairs within the cutoff."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path

import mlx.core as mx
import numpy as np

from mlx_neighbor import PairKernel, Schedule

from ... import _simt
from ...system import MixedLennardJones, Nonbonded
from ..interface import Configuration, Contribution, Force, Term, Wanted
from .direct_plain import IMPULSE_SHELL, PlainPairs
from .screening import horner, mesh_polynomials

_PAIR, _IMPULSE = (
    (Path(__file__).parent / name).read_text() for name in ("nonbonded.h", "cutoff_impulse.h")
)


class Direct(Force):
    """For the Ewald parameter `alpha` in 1/nm. Its virial, and the forces that come with that, have
    the impulse of pairs that cross the cutoff. `virial_agrees` runs the self-check of that."""

    name = "direct"
    conserves_momentum = by_slot = checks_lists = True

    def __init__(
        self, nonbonded: Nonbonded, alpha: float, virial_agrees: Callable[[], bool] = lambda: True
    ) -> None:
        self._nonbonded, self._alpha, self._virial_agrees = nonbonded, alpha, virial_agrees
        lj = nonbonded.lennard_jones
        if isinstance(lj, MixedLennardJones):
            parameters = [lj.sigma / 2 * (lj.epsilon > 0), np.sqrt(48 * lj.epsilon)]
            self._table = None
        else:
            parameters = [lj.types * len(lj.c12), lj.types]
            table = np.stack([12 * lj.c12, 6 * lj.c6], axis=-1)
            self._table = _simt.to_device(np.pad(table.ravel(), (0, 8)))
        self._of_atoms = _simt.to_device(np.column_stack(parameters))

    @property
    def terms(self) -> Mapping[str, Term]:
        return {
            "lennard_jones": Term(0),
            "dispersion_correction": Term(None, times_volume=self._nonbonded.dispersion),
            "coulomb_direct": Term(1),
        }

    @functools.cached_property
    def plain(self) -> PlainPairs:
        return PlainPairs(self._nonbonded, self._alpha)

    def prepare(self, schedule: Schedule) -> mx.array:
        return schedule.to_slots(self._of_atoms)

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        schedule, nonbonded = at.lists.schedule, self._nonbonded
        if schedule is None:
            return self.plain.evaluate(at.by_slot, at.box, wanted.virial)
        if wanted.virial and not self._virial_agrees():
            raise RuntimeError("the virial's kernel is wrong on this device: see `mlx-md check`")
        tabulated = self._table is not None
        kernel = _kernel(self._alpha, nonbonded.cutoff, nonbonded.switch, tabulated, wanted.virial)
        of_slots = at.lists.prepared[self.name]
        sums = kernel(schedule, at.by_slot, of_slots, self._table, wanted.energies, wanted.virial)
        return Contribution(sums.forces, sums.energies, sums.virial, skin_used=sums.skin_used)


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

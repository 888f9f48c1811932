"""The soft core: its source for kernels, and the same in plain MLX. soft_core.h has the formula."""

from pathlib import Path

import mlx.core as mx
import numpy as np

from ... import _simt
from ...model.arrays import Floats
from ...system import MixedLennardJones, Nonbonded
from ..nonbonded.direct_plain import PlainPairs
from ..nonbonded.pair_function import PAIR, parameters_and_table

SOFT_CORE = 0.5
# For a tabulated pair that lacks the attraction or the repulsion, as in GROMACS.
SIGMA6_WITHOUT_WELL = 0.3**6
# In nm^6. Atoms that overlap more have this distance, at which their energy is huge but finite.
LEAST_R6 = 0.01**6
TABLE_AT = 8
_UNCHANGED = 2.0  # in place of a lambda, for an atom that is not decoupled

_HERE = Path(__file__).parent
SOURCE = (
    f"#define SOFT_CORE {SOFT_CORE}f\n#define SIGMA6_WITHOUT_WELL {SIGMA6_WITHOUT_WELL:.9e}f\n"
    f"#define LEAST_R6 {LEAST_R6:.9e}f\n#define TABLE_AT {TABLE_AT}\n"
    + (_HERE.parent / "bonded" / "wells.h").read_text()
    + PAIR
    + (_HERE / "soft_core.h").read_text()
)


def marked_wells(nonbonded: Nonbonded) -> Floats:
    """(atoms, 2) a and b of nonbonded.h, with a negative a for each decoupled atom."""
    wells = parameters_and_table(nonbonded)[0].astype(np.float64)
    wells[nonbonded.decoupled, 0] = -np.maximum(wells[nonbonded.decoupled, 0], 1e-30)
    return wells


def coupled(
    charges: mx.array, wells: mx.array, coulomb: mx.array, lennard_jones: mx.array
) -> tuple[mx.array, mx.array]:
    """From `marked_wells` and the two lambdas, the charges and the wells that `SoftPairs` takes."""
    marked = wells[:, 0] < 0
    lambdas = mx.where(marked, lennard_jones, _UNCHANGED)
    scaled = charges * mx.where(marked, coulomb, 1)
    return scaled, mx.stack([mx.abs(wells[:, 0]), wells[:, 1], lambdas], axis=1)


class SoftPairs(PlainPairs):
    def _lennard_jones(self, wells: mx.array, i: mx.array, j: mx.array, r: mx.array) -> mx.array:
        lj = self._nonbonded.lennard_jones
        if isinstance(lj, MixedLennardJones):
            sigma6 = (wells[i, 0] + wells[j, 0]) ** 6
        else:
            table = np.full_like(lj.c6, SIGMA6_WITHOUT_WELL)
            np.divide(lj.c12, lj.c6, out=table, where=(lj.c12 > 0) & (lj.c6 > 0))
            types = mx.array(lj.types)
            sigma6 = _simt.to_device(table)[types[i], types[j]]
        least = mx.where(wells[i, 2] < wells[j, 2], wells[i, 2], wells[j, 2])
        coupling = mx.where(least == _UNCHANGED, 1, least)
        wide = mx.maximum(r**6 + SOFT_CORE * (1 - coupling) * sigma6, LEAST_R6) ** (1 / 6)
        return coupling * super()._lennard_jones(
            wells, i, j, mx.where(least == _UNCHANGED, r, wide)
        )

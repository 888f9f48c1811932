"""Terms of the energy that follow a lambda and the volume, and no position."""

from pathlib import Path

import mlx.core as mx

from ... import _simt
from ..geometry import volume
from ..interface import Contribution

# Among a force's derived parameters: (2, 4), by column of its energies, the constants and then
# what is divided by the volume.
UNIFORM = "uniform terms"

_KERNEL = _simt.Kernel(Path(__file__).parent / "add_uniform_terms.h", grain=4096)


def with_uniform_terms(
    result: Contribution, terms: mx.array, box: mx.array, kernels: bool
) -> Contribution:
    if (shares := result.energies) is not None:
        if kernels:
            rows = len(shares)
            (shares,) = _KERNEL(
                rows + 1, shares=shares, terms=terms, box=box, all_shares=(rows + 1, 4), count=rows
            )
        else:
            shares = mx.pad(shares, [(0, 0), (0, 4 - shares.shape[1])])
            shares = mx.concatenate([shares, terms[:1] + terms[1:] / volume(box)])
        result = result._replace(energies=shares)
    if result.virial is not None:
        result = result._replace(virial=result.virial + terms[1:].sum() / volume(box) * mx.eye(3))
    return result

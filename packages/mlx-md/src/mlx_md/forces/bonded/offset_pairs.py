"""The 1-4 pairs, and the corrections of excluded pairs, that follow parameters."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from ...model.arrays import Floats, Indices
from ...system import COULOMB, Nonbonded, Offsets
from ..nonbonded.excluded import follow_parameters

# Of parameters that change one pair. Each adds to the table of every pair.
MOST_PARAMETERS = 64


class VaryingPairs(NamedTuple):
    """Each pair has five values: two whose product is the contact energy of its correction, and
    its Coulomb strength, sigma and epsilon.

    Attributes:
        atoms: (pairs, 2).
        layers: (pairs, layers, 6). The first layer has the values where all parameters are zero.
            Any other has the number of a parameter, and then what it adds to them.
        offsets: Of those parameters.
    """

    atoms: Indices
    layers: Floats
    offsets: tuple[Offsets, ...]

    def values(self, vector: mx.array) -> list[mx.array]:
        """The five, each (pairs,), for the parameters in `vector`, in plain MLX."""
        layers = mx.array(self.layers.astype(np.float32))
        factors = vector[mx.array(self.layers[:, 1:, :1].astype(np.int32))]
        values = layers[:, 0, 1:] + (factors * layers[:, 1:, 1:]).sum(axis=1)
        return [values[:, k] for k in range(5)]


def varying_pairs(nonbonded: Nonbonded | None, alpha: float) -> Mapping[str, VaryingPairs]:
    """Those that it has, by the names under which their energies are reported."""
    if nonbonded is None or not nonbonded.direct_space:
        return {}
    strength, pairs = COULOMB / nonbonded.epsilon_r, nonbonded.offset_pairs
    excluded = nonbonded.exclusions[follow_parameters(nonbonded) & bool(alpha)]
    contact = [-2 * alpha / math.sqrt(math.pi) * strength, 1]

    def of_excluded(charges: Floats) -> Floats:
        return np.pad(charges[excluded] * contact, [(0, 0), (0, 3)])

    def of_pairs(values: Floats) -> Floats:
        return np.pad(values * [strength, 1, 1], [(0, 0), (2, 0)])

    by_charges, by_pairs = [], []
    for each in nonbonded.offsets:
        charges = np.bincount(each.atoms, each.scales[:, 0], len(nonbonded.charges))
        scales = np.zeros_like(pairs.values)
        np.add.at(scales, each.pairs, each.pair_scales)
        by_charges.append(of_excluded(charges.astype(np.float64)))
        by_pairs.append(of_pairs(scales))
    found = {
        "exclusion_correction": _layered(excluded, of_excluded(nonbonded.charges), by_charges),
        "pairs_14": _layered(pairs.atoms, of_pairs(pairs.values), by_pairs),
    }
    return {
        name: VaryingPairs(*own, nonbonded.offsets) for name, own in found.items() if len(own[0])
    }


def joined(parts: list[VaryingPairs]) -> VaryingPairs | None:
    if not parts:
        return None
    depth = max(part.layers.shape[1] for part in parts)
    layers = [np.pad(p.layers, [(0, 0), (0, depth - p.layers.shape[1]), (0, 0)]) for p in parts]
    return parts[0]._replace(
        atoms=np.concatenate([part.atoms for part in parts]), layers=np.concatenate(layers)
    )


def _layered(atoms: Indices, base: Floats, scales: list[Floats]) -> tuple[Indices, Any]:
    """`scales` has what each parameter adds to `base`."""
    used = [np.flatnonzero(each.any(axis=1)) for each in scales]
    depths = np.bincount(np.concatenate([np.empty(0, int), *used]), minlength=len(atoms))
    if depths.max(initial=0) > MOST_PARAMETERS:
        pair = atoms[depths.argmax()].tolist()
        raise ValueError(f"the pair {pair} follows more than {MOST_PARAMETERS} parameters")
    layers, filled = np.zeros((len(atoms), 1 + depths.max(initial=0), 6)), np.zeros_like(depths)
    layers[:, 0, 1:] = base
    for number, (rows, each) in enumerate(zip(used, scales, strict=True)):
        filled[rows] += 1
        layers[rows, filled[rows]] = np.c_[np.full(len(rows), number), each[rows]]
    return atoms, layers

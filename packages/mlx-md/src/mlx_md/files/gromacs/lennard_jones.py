"""The three combination rules, with the exceptions of [ nonbond_params ] and [ pairtypes ].

GROMACS calls the two parameters V and W. They are c6 and c12 under rule 1, and otherwise sigma and
epsilon, where a negative sigma stands for no attraction.
"""

import numpy as np

from ...model.arrays import Floats
from ...model.lennard_jones import MAX_TYPES, MixedLennardJones, TabulatedLennardJones
from .atoms import Atoms
from .force_field import ForceField
from .lines import Integers, refuse


def coefficients(rule: int, v: Floats, w: Floats) -> tuple[Floats, Floats]:
    """c12 and c6."""
    return (w, v) if rule == 1 else (4 * w * v**12, np.where(v < 0, 0, 4 * w * v**6))


def _combined(rule: int, first: Floats, second: Floats) -> Floats:
    """(..., 2) V and W of pairs, from those of their atoms. NaN where there is no mean."""
    means = np.sqrt(first * second)
    if rule > 1:
        a, b = first[..., 0], second[..., 0]
        sigma = (abs(a) + abs(b)) / 2 if rule == 2 else np.sqrt(abs(a * b))
        means[..., 0] = np.where((a < 0) | (b < 0), -sigma, sigma)
    return means


def pair_parameters(field: ForceField, first: str, second: str) -> list[float] | None:
    """V and W of a 1-4 pair of these atom types, if they are listed or generated."""
    listed = field.pairs.get((first, second))
    if listed or not field.generates_pairs:
        return listed
    own = np.array([field.atom_types[name].lennard_jones for name in (first, second)])
    v, w = field.nonbonded.get((first, second)) or _combined(field.rule, own[0], own[1])
    return [v * field.fudge_lj if field.rule == 1 else v, w * field.fudge_lj]


def lennard_jones(
    field: ForceField, atoms: Atoms, originals: Integers
) -> MixedLennardJones | TabulatedLennardJones:
    """For the system's atoms, which are copies of the `originals`."""
    used, types = np.unique(atoms.types[originals], return_inverse=True)
    names = {atoms.type_names[n]: index for index, n in enumerate(used.tolist())}
    own = np.array([field.atom_types[name].lennard_jones for name in names])
    exceptions = {
        (names[a], names[b]): values
        for (a, b), values in field.nonbonded.items()
        if a in names and b in names
    }
    if field.rule == 2 and not exceptions and (own >= 0).all():
        return MixedLennardJones(*own[types].T)

    # Types with the same parameters and no exceptions are one.
    alone = np.zeros(len(own))
    alone[[first for first, _ in exceptions]] = [first + 1 for first, _ in exceptions]
    distinct, merged = np.unique(np.column_stack([own, alone]), axis=0, return_inverse=True)
    merged = merged.ravel()
    if len(distinct) > MAX_TYPES:
        raise ValueError(f"it uses over {MAX_TYPES:,} different Lennard-Jones types")
    table = _combined(field.rule, distinct[:, None, :2], distinct[None, :, :2])
    for (first, second), values in exceptions.items():
        table[merged[first], merged[second]] = values
    unmixable = np.isnan(table.sum(axis=(1, 2)))[merged] & (own < 0).any(axis=1)
    places = np.array([field.atom_types[name].place for name in names])
    refuse(unmixable, places, "no combination rule holds for this negative parameter")
    c12, c6 = coefficients(field.rule, table[..., 0], table[..., 1])
    return TabulatedLennardJones(merged[types].astype(np.int32), c12, c6).simplified()

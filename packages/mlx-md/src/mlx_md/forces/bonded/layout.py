"""Term tables in the form that bonded.h reads, with terms on the same atoms merged.

Merging saves gathers and atomic additions, which cost more than the arithmetic.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ... import terms
from ...model.arrays import Floats, Indices, pair_keys, pairs_of
from ...system import COULOMB
from ...terms import Table
from .cmap import cmap_patches
from .forms import FORMS, Kinds

T = TypeVar("T", bound=Table)

SPAN = 32  # the widest span of any back end

# Row n is cos(phi - pi)^n as a series in cos(m phi).
COSINE_POWERS = np.array(
    [np.pad(np.polynomial.chebyshev.poly2cheb([0] * n + [(-1) ** n]), (0, 5 - n)) for n in range(6)]
)


def lay_out(
    tables: Sequence[Table], alpha: float, forms: Kinds = ()
) -> tuple[dict[str, Indices], Floats]:
    """The kernel's tables by name, and the CMAP patches. Give each kind of table once at most."""

    def of(kind: type[T]) -> T:
        return next((table for table in tables if isinstance(table, kind)), kind())

    cmaps, impropers, angles = of(terms.Cmaps), of(terms.Impropers), of(terms.Angles)
    patches, first_patch, size = cmap_patches(cmaps)
    pairs, triangles = _pairs(of(terms.Exclusions), of(terms.Pairs), of(terms.Bonds), alpha)
    rarer = {FORMS[k].name: packed(of(k).atoms, *FORMS[k].columns(of(k))) for k in forms}
    return rarer | {
        "cmaps": packed(np.c_[cmaps.atoms, first_patch], size, np.ones(len(size))),
        "impropers": packed(impropers.atoms, impropers.angle, impropers.k, impropers.wraps),
        "torsions": _torsions(of(terms.PeriodicTorsions), of(terms.RyckaertBellemansTorsions)),
        "angles": packed(angles.atoms, angles.angle, angles.k),
        "pairs": pairs,
        "triangles": triangles,
    }, patches


def packed(integers: Indices, *reals: NDArray[Any]) -> Indices:
    """(columns, rows), padded with zeros to whole spans."""
    rows, width = integers.shape
    table = np.zeros((width + len(reals), -(-rows // SPAN) * SPAN), np.int32)
    table[:width, :rows] = integers.T
    for column, values in zip(table[width:].view(np.float32), reals, strict=True):
        column[:rows] = values
    return table


def _torsions(periodic: terms.PeriodicTorsions, rb: terms.RyckaertBellemansTorsions) -> Indices:
    live = periodic.k != 0
    n, phase, k = periodic.periodicity[live], periodic.phase[live], periodic.k[live]
    atoms = np.concatenate([periodic.atoms[live], rb.atoms])
    # A dihedral is the same from either end.
    atoms = np.where(atoms[:, :1] > atoms[:, 3:], atoms[:, ::-1], atoms)
    order = np.lexsort(atoms.T[::-1])
    starts = np.diff(atoms[order], axis=0, prepend=-1).any(axis=1)
    row = np.empty(len(atoms), np.intp)
    row[order] = np.cumsum(starts) - 1

    # The columns are the constant, then the factors of cos(n phi) and sin(n phi) in turn.
    rows, harmonics = starts.sum(), n.max(initial=5 if len(rb) else 0)
    series = np.zeros((1 + 2 * harmonics, rows))
    own = row[: len(k)]
    np.add.at(series[0], own, k)
    np.add.at(series.ravel(), np.maximum(2 * n - 1, 0) * rows + own, k * np.cos(phase))
    np.add.at(series.ravel(), 2 * n * rows + own, k * np.sin(phase) * (n > 0))
    if len(rb):
        for m, factors in enumerate((rb.coefficients @ COSINE_POWERS).T):
            np.add.at(series[max(2 * m - 1, 0)], row[len(k) :], factors)
    return packed(atoms[order[starts]], *series)


def _pairs(
    excluded: terms.Exclusions, direct: terms.Pairs, bonds: terms.Bonds, alpha: float
) -> tuple[Indices, Indices]:
    """The tables of pairs and of triangles."""
    listed = [pair_keys(table.atoms) for table in (excluded, direct, bonds)]
    keys, inverse = np.unique(np.concatenate(listed), return_inverse=True)
    of_excluded, of_direct, of_bond = np.split(inverse, np.cumsum([len(excluded), len(direct)]))
    # A row has room for one bond, so any further bond on the same atoms gets a row of its own.
    further = np.ones(len(bonds), bool)
    further[np.unique(of_bond, return_index=True)[1]] = False
    of_bond[further] = len(keys) + np.arange(further.sum())
    atoms = pairs_of(np.concatenate([keys, listed[2][further]]))

    contact = -2 * alpha / np.sqrt(np.pi) * COULOMB * excluded.charge_product
    columns = np.array(
        [
            np.bincount(row, values, len(atoms))
            for row, values in [
                (of_excluded, contact),
                (of_direct, COULOMB * direct.charge_product),
                (of_direct, direct.c12),
                (of_direct, direct.c6),
                (of_bond, bonds.length),
                (of_bond, bonds.k),
            ]
        ]
    )
    simple = np.flatnonzero(~columns[1:, : len(keys)].any(axis=0))
    sides = simple[_triangles(atoms[simple])]
    rest = np.ones(len(atoms), bool)
    rest[sides] = False
    corners = np.c_[atoms[sides[0]], atoms[sides[1], 1]]
    return packed(atoms[rest], *columns[:, rest]), packed(corners, *columns[0, sides])


def _triangles(pairs: Indices) -> NDArray[np.intp]:
    """(3, triangles): the rows ab, ac and bc, among sorted pairs, of each isolated triangle."""
    keys = pair_keys(pairs)
    isolated = (np.bincount(pairs.ravel())[pairs] == 2).all(axis=1)
    ab = np.flatnonzero((pairs[:-1, 0] == pairs[1:, 0]) & isolated[:-1] & isolated[1:])
    closing = pair_keys(np.c_[pairs[ab, 1], pairs[ab + 1, 1]])
    bc = np.minimum(np.searchsorted(keys, closing), len(keys) - 1)
    return np.stack([ab, ab + 1, bc])[:, keys[bc] == closing]

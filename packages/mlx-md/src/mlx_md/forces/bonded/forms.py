"""The rarer forms of bonded term, which the kernel holds only for a system that has them.

A form is a table in `terms`, a function in forms.h, and its plain-MLX energy here.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from ... import terms
from ...model.arrays import Floats
from ..nonbonded.excluded import DispersionExclusions, ReactionFieldExclusions
from ..nonbonded.screening import dispersion_on_mesh
from .coordinates import bond_angle, dihedral, dot, flat_bottom, norm, polynomial

LEAST_SINE = 1e-4  # as in the kernel

Array = mx.array
Kinds = tuple[Any, ...]  # classes of table


def parameters_of(table: Any) -> list[Floats]:
    """A table's parameters in the order of its fields, each (terms,)."""
    values = (getattr(table, field.name) for field in dataclasses.fields(table)[1:])
    return [column for value in values for column in np.atleast_2d(value.T)]


class Form(NamedTuple):
    """How one class of table is computed.

    Attributes:
        name: Of its function in forms.h.
        reported_as: The energy term that it is part of.
        energy: Of each term, from the vectors (terms, atoms - 1, 3) between its consecutive atoms,
            and then its `parameters_of`.
        columns: The parameters as the kernel reads them.
    """

    name: str
    reported_as: str
    energy: Callable[..., Array]
    columns: Callable[[Any], Sequence[Floats]] = parameters_of


FORMS: dict[type[terms.Table], Form] = {}


def forms_among(tables: Iterable[terms.Table]) -> Kinds:
    """The forms that have a term in these tables."""
    present = {type(table) for table in tables if len(table)}
    return tuple(kind for kind in FORMS if kind in present)


def kernel_fragments(kinds: Kinds) -> dict[str, str]:
    """What bonded.h includes for these forms."""
    names = [FORMS[kind].name for kind in kinds]
    call = (
        "  if (first < {0}_rows)\n"
        "    return {0}(atoms, Terms{{tables + {0}_at + first, {0}_rows, lane}});\n"
        "  first -= {0}_rows;\n"
    )
    folder = Path(__file__).parent
    files = ["wells.h", "forms.h"] if kinds else []
    return {
        "form functions": "".join((folder / name).read_text() for name in files),
        "form parameters": "".join(f"int {name}_at, int {name}_rows, " for name in names),
        "form calls": "".join(map(call.format, names)),
    }


def _form(kind: type[terms.Table], reported_as: str, **options: Any) -> Callable[[Any], Any]:
    """Enter a function as the energy of the form with its name."""

    def enter(energy: Callable[..., Array]) -> Callable[..., Array]:
        FORMS[kind] = Form(energy.__name__, reported_as, energy, **options)
        return energy

    return enter


def _with_cosine(table: Any) -> Sequence[Floats]:
    return np.cos(table.angle), table.k


def _theta(d: Array, first: int = 0) -> Array:
    return bond_angle(-d[:, first], d[:, first + 1])


def _restricted(x: Array, angle: Array, k: Array) -> Array:
    square = mx.maximum(mx.square(mx.sin(x)), LEAST_SINE**2)
    return k / 2 * mx.square(mx.cos(x) - mx.cos(angle)) / square


@_form(terms.QuarticBonds, "bonds")
def quartic_bonds(d: Array, length: Array, k: Array) -> Array:
    return k / 4 * mx.square(dot(d[:, 0], d[:, 0]) - length * length)


@_form(terms.MorseBonds, "bonds")
def morse_bonds(d: Array, length: Array, depth: Array, steepness: Array) -> Array:
    return depth * mx.square(1 - mx.exp(steepness * (length - norm(d[:, 0]))))


@_form(terms.CubicBonds, "bonds")
def cubic_bonds(d: Array, length: Array, k: Array, cubic: Array) -> Array:
    off = norm(d[:, 0]) - length
    return k * off * off * (1 + cubic * off)


@_form(terms.FeneBonds, "bonds")
def fene_bonds(d: Array, longest: Array, k: Array) -> Array:
    # With the root, an overstretched bond has NaN for its force as well as for its energy.
    return -k * longest * longest * mx.log(mx.sqrt(1 - mx.square(norm(d[:, 0]) / longest)))


@_form(terms.FlatBottomedBonds, "bonds")
def flat_bottomed_bonds(d: Array, *bounds_and_k: Array) -> Array:
    return flat_bottom(norm(d[:, 0]), *bounds_and_k)


@_form(terms.CosineAngles, "angles", columns=_with_cosine)
def cosine_angles(d: Array, angle: Array, k: Array) -> Array:
    return k / 2 * mx.square(mx.cos(_theta(d)) - mx.cos(angle))


@_form(terms.RestrictedAngles, "angles", columns=_with_cosine)
def restricted_angles(d: Array, angle: Array, k: Array) -> Array:
    return _restricted(_theta(d), angle, k)


@_form(terms.QuarticAngles, "angles")
def quartic_angles(d: Array, angle: Array, *coefficients: Array) -> Array:
    return polynomial(coefficients, _theta(d) - angle)


@_form(terms.LinearAngles, "angles")
def linear_angles(d: Array, weight: Array, k: Array) -> Array:
    off = weight[:, None] * d[:, 0] - (1 - weight[:, None]) * d[:, 1]
    return k / 2 * dot(off, off)


@_form(terms.BondBondTerms, "angles")
def bond_bond_terms(d: Array, first: Array, second: Array, k: Array) -> Array:
    return k * (norm(d[:, 0]) - first) * (norm(d[:, 1]) - second)


@_form(terms.BondAngleTerms, "angles")
def bond_angle_terms(d: Array, first: Array, second: Array, span: Array, k: Array) -> Array:
    return k * (norm(d[:, 0] + d[:, 1]) - span) * (norm(d[:, 0]) - first + norm(d[:, 1]) - second)


@_form(terms.RestrictedTorsions, "torsions", columns=_with_cosine)
def restricted_torsions(d: Array, angle: Array, k: Array) -> Array:
    return _restricted(dihedral(d), angle, k)


@_form(terms.BendingTorsions, "torsions")
def bending_torsions(d: Array, *coefficients: Array) -> Array:
    sines = mx.sin(_theta(d)) * mx.sin(_theta(d, 1))
    return sines * sines * sines * polynomial(coefficients, mx.cos(dihedral(d)))


@_form(ReactionFieldExclusions, "exclusion_correction")
def reaction_field_exclusions(d: Array, quadratic: Array, constant: Array, cutoff: Array) -> Array:
    square = dot(d[:, 0], d[:, 0])
    return mx.where(square < cutoff * cutoff, quadratic * square - constant, 0)


@_form(DispersionExclusions, "lj_exclusion_correction")
def dispersion_exclusions(d: Array, c6: Array, alpha: Array) -> Array:
    return c6 * dispersion_on_mesh(dot(d[:, 0], d[:, 0]), alpha)

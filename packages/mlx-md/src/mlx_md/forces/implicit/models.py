"""The named models of generalized Born, as expressions. Lengths are in nm.

HCT: Hawkins, Cramer and Truhlar, J. Phys. Chem. 100, 19824 (1996). OBC: Onufriev, Bashford and
Case, Proteins 55, 383 (2004). docs/implicit.md has the formulas.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...expressions import TabulatedFunction
from ...model.units import COULOMB
from .description import CustomGBForce

PROBE = 0.14  # the radius of a water molecule
SURFACE_TENSION = 2.25936  # kJ/mol/nm^2
SOLVENT_PERMITTIVITY = 78.5
NECK_REACH = 0.68  # beyond this gap, two atoms have no neck between them


class Model(NamedTuple):
    offset: float  # by which an atom is smaller than its radius, for its own descreening
    rescaling: tuple[float | str, ...] = ()  # of psi, -psi^2 and psi^3; names are each atom's own
    neck: float = 0.0  # the weight of the necks between atoms


MODELS = {
    "HCT": Model(0.009),
    "OBC1": Model(0.009, (0.8, 0.0, 2.909125)),
    "OBC2": Model(0.009, (1.0, 0.8, 4.85)),
    "GBn": Model(0.009, (1.09511284, 1.907992938, 2.50798245), 0.361825),
    "GBn2": Model(0.0195141, ("alpha", "beta", "gamma"), 0.826836),
}

# The integral of 1 / (4 pi d^4) over the scaled sphere of atom 2, outside atom 1. Shells from
# `near` to `far` cut that sphere, and any from `inner` up to `near` lie wholly within it.
# From four times the sphere's radius on, a series is as exact, loses no digits and is far cheaper.
_DESCREENING = """
select(step(r - 4 * abs(sphere)) * step(r - 4 / 3 * inner), series, exact){neck};
series = sphere^3 / r^4 * (1 / 3 + t * (2 / 5 + t * (3 / 7 + t * (4 / 9 + t * (5 / 11)))));
t = sphere^2 / r^2;
exact = step(far - inner) * (cut + step(sphere - r) * (1 / inner - l));
cut = (l - u) * (0.5 - 0.125 * (r - sphere^2 / r) * (l + u)) + 0.25 * log(near * u) / r;
l = 1 / near; u = 1 / far; near = max(inner, abs(r - sphere)); far = max(r + sphere, inner / 2);
inner = radius1 - {offset}; sphere = scale2 * (radius2 - {offset})"""
_NECK = """
 + step(radius1 + radius2 + {reach} - r) * {weight} * neck_height(size1, size2)
   / (1 + 100 * (r - neck_place(size1, size2))^2 + 300000 * (r - neck_place(size1, size2))^6)"""


def model_named(name: str) -> str:
    """The key of `MODELS`, in whatever case it is written."""
    for known in MODELS:
        if isinstance(name, str) and name.lower() == known.lower():
            return known
    raise ValueError(f"the implicit solvent must be one of {', '.join(MODELS)}, not {name!r}")


def debye_kappa(salt_molar: float, permittivity: float, temperature: float) -> float:
    """In 1/nm. It has AMBER's factor of 0.73, for the layer that ions stay out of."""
    return 0.73 * 503.3355 * math.sqrt(salt_molar / permittivity / temperature)


def generalized_born(
    model: str,
    per_atom: Mapping[str, Any],
    *,
    cutoff: float,
    periodic: bool | None = None,
    necks: Mapping[str, TabulatedFunction] = {},
    solute_permittivity: float = 1.0,
    solvent_permittivity: float = SOLVENT_PERMITTIVITY,
    kappa: float = 0.0,
    surface_tension: float = SURFACE_TENSION,
    name: str = "implicit_solvent",
) -> CustomGBForce:
    """`per_atom` has each "charge", "radius" and "scale", and what else the model names: a model
    with necks reads the tables "neck_height" and "neck_place" by each atom's "size"."""
    offset, rescaling, weight = MODELS[model]
    neck = _NECK.format(reach=NECK_REACH, weight=weight) if weight else ""
    shrinking = "I"
    if rescaling:
        shrinking = "tanh(psi * ({} - psi * ({} - {} * psi))) / radius".format(*rescaling)
    born = f"1 / (1 / inner - {shrinking}); psi = I * inner; inner = radius - {offset}"

    inside, outside = COULOMB / float(solute_permittivity), COULOMB / float(solvent_permittivity)
    screening = f"({outside} * exp(-{float(kappa)} * f) - {inside})"
    pair = f"{screening} * charge1 * charge2 * (1 / f - {1 / float(cutoff)})"
    energies = [
        (f"{pair}; f = sqrt(r^2 + B1 * B2 * exp(-r^2 / (4 * B1 * B2)))", "all pairs"),
        (f"{screening} * charge^2 / (2 * f); f = B", "atoms"),
    ]
    if surface_tension:
        area = f"{4 * math.pi} * (radius + {PROBE})^2 * (radius / B)^6"
        energies.append((f"{float(surface_tension)} * {area}", "atoms"))
    descreening = " ".join(_DESCREENING.format(neck=neck, offset=offset).split())
    return CustomGBForce(
        [("I", descreening, "all pairs"), ("B", born, "atoms")],
        energies,
        per_atom=per_atom,
        functions=necks,
        cutoff=cutoff,
        periodic=periodic,
        name=name,
    )

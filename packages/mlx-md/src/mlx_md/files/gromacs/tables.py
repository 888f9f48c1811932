"""From GROMACS's forms and units to the tables of a `System`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ... import terms as t
from ...model.arrays import Floats
from .force_field import ForceField
from .forms import Form, Interactions, Terms
from .lennard_jones import coefficients
from .lines import Fault, refuse

_FIELDS: dict[type[t.Table], str] = {
    t.Bonds: "bonds",
    t.QuarticBonds: "quartic_bonds",
    t.MorseBonds: "morse_bonds",
    t.CubicBonds: "cubic_bonds",
    t.FeneBonds: "fene_bonds",
    t.FlatBottomedBonds: "flat_bottomed_bonds",
    t.Pairs: "pairs_14",
    t.Angles: "angles",
    t.CosineAngles: "cosine_angles",
    t.RestrictedAngles: "restricted_angles",
    t.QuarticAngles: "quartic_angles",
    t.LinearAngles: "linear_angles",
    t.BondBondTerms: "bond_bond_terms",
    t.BondAngleTerms: "bond_angle_terms",
    t.PeriodicTorsions: "torsions",
    t.RyckaertBellemansTorsions: "rb_torsions",
    t.Impropers: "impropers",
    t.RestrictedTorsions: "restricted_torsions",
    t.BendingTorsions: "bending_torsions",
    t.OffsetSites: "offset_sites",
    t.FrameSites: "frame_sites",
    t.CenterSites: "center_sites",
}
# The tables whose columns are GROMACS's parameters as they are.
_SAME_COLUMNS: dict[Form, Callable[..., t.Table]] = {
    Form.BOND: t.Bonds,
    Form.HARMONIC_POTENTIAL: t.Bonds,
    Form.GROMOS_BOND: t.QuarticBonds,
    Form.MORSE_BOND: t.MorseBonds,
    Form.CUBIC_BOND: t.CubicBonds,
    Form.FENE_BOND: t.FeneBonds,
    Form.RESTRAINT_POTENTIAL: t.FlatBottomedBonds,
    Form.LINEAR_ANGLE: t.LinearAngles,
    Form.BOND_BOND_TERM: t.BondBondTerms,
    Form.BOND_ANGLE_TERM: t.BondAngleTerms,
    Form.SITE_N: t.CenterSites,
    Form.SITE_2FD: t.sites_toward,
}
# Those with an angle, which GROMACS has in degrees, and a force constant.
_ANGLE_AND_K: dict[Form, Callable[..., t.Table]] = {
    Form.ANGLE: t.Angles,
    Form.UREY_BRADLEY_ANGLE: t.Angles,
    Form.GROMOS_ANGLE: t.CosineAngles,
    Form.RESTRICTED_ANGLE: t.RestrictedAngles,
    Form.RESTRICTED_DIHEDRAL: t.RestrictedTorsions,
}
# The parents a, b and c of an `OffsetSites`, as columns of GROMACS's atoms.
_OFFSET_PARENTS = {
    Form.SITE_1: [1, 1, 1],
    Form.SITE_2: [1, 2, 2],
    Form.SITE_3: [1, 2, 3],
    Form.SITE_3OUT: [1, 2, 3],
}
# c0 to c5 of Ryckaert and Bellemans, for each of the four Fourier coefficients.
_FROM_FOURIER = np.array(
    [[0.5, -0.5, 0, 0, 0, 0], [1, 0, -1, 0, 0, 0], [0.5, 1.5, 0, -2, 0, 0], [0, 0, 4, 0, -4, 0]]
)


def system_tables(interactions: Interactions, field: ForceField, charges: Floats) -> dict[str, Any]:
    """The bonded terms and virtual sites, by the names of their fields in a `System`."""
    parts = [
        table
        for form in Form
        if form in interactions
        for table in _tables(form, interactions[form], field, charges)
    ]
    tables: dict[str, Any] = {}
    for kind, name in _FIELDS.items():
        own = [part for part in parts if type(part) is kind]
        tables[name] = own[0] if len(own) == 1 else kind.joined(own)
    if Form.CMAP in interactions:
        tables["cmaps"] = _cmaps(interactions[Form.CMAP], field)
    return tables


def _tables(form: Form, terms: Terms, field: ForceField, charges: Floats) -> Iterator[t.Table]:
    atoms: Any = terms.atoms
    values, columns = terms.values, terms.values.T
    if form is Form.FENE_BOND:
        refuse(columns[0] <= 0, terms.places, "the greatest length must be positive")
    if form is Form.RESTRAINT_POTENTIAL:
        refuse(np.diff(values[:, :3]) < 0, terms.places, "this needs low <= up1 <= up2")
    if form in _SAME_COLUMNS:
        yield _SAME_COLUMNS[form](atoms, *columns)
    elif form in _ANGLE_AND_K:
        yield _ANGLE_AND_K[form](atoms, np.radians(columns[0]), columns[1])
        if form is Form.UREY_BRADLEY_ANGLE:
            stiff = columns[3] != 0
            yield t.Bonds(atoms[stiff, ::2], *values[stiff, 2:].T)
    elif form is Form.QUARTIC_ANGLE:
        yield t.QuarticAngles(atoms, np.radians(columns[0]), values[:, 1:])
    elif form.section in ("pairs", "pairs_nb"):
        products = columns[:-2].prod(axis=0)  # of the charges, and any fudgeQQ, on the line
        if form is Form.PAIR:
            products = field.fudge_qq * charges[atoms].prod(axis=1)
        yield t.Pairs(atoms, products, *coefficients(field.rule, *columns[-2:]))
    elif form.section == "dihedrals":
        yield _torsions(form, terms)
    elif form in _OFFSET_PARENTS:
        weights = np.pad(values, [(0, 0), (0, 3 - form.parameters)])
        yield t.OffsetSites(atoms[:, [0, *_OFFSET_PARENTS[form]]], weights)
    elif form is Form.SITE_3FD:
        yield t.sites_toward(atoms, columns[1], along=columns[0])
    elif form is Form.SITE_3FAD:
        yield t.sites_at_angle(atoms, columns[1], np.radians(columns[0]))
    elif form is Form.SITE_4FDN:
        yield t.sites_on_normal(atoms, columns[2], columns[0], columns[1])
    elif form is Form.SITE_4FD:  # toward a weighted mean of the last three parents
        a, b, distance = columns
        weights = np.zeros((len(terms), 3, 4))
        weights[:, :2, 0], weights[:, 1, 1:] = (1, -1), np.column_stack([1 - a - b, a, b])
        yield t.FrameSites(atoms, weights, np.outer(distance, (1, 0, 0)))


def _torsions(form: Form, terms: Terms) -> t.Table:
    periodic = form in (Form.PROPER_DIHEDRAL, Form.PERIODIC_IMPROPER_DIHEDRAL)
    terms = terms[terms.values[:, 1] != 0 if periodic else terms.values.any(axis=1)]
    atoms: Any = terms.atoms
    values, columns = terms.values, terms.values.T
    if periodic:
        phase, k, n = columns
        wrong = (abs(n - np.rint(n)) > 0.01) | (abs(n) > t.MAX_PERIODICITY)
        cause = f"the multiplicity must be a whole number up to {t.MAX_PERIODICITY}"
        refuse(wrong, terms.places, cause)
        periodicity = np.rint(abs(n)).astype(np.int32)
        return t.PeriodicTorsions(atoms, periodicity, np.radians(np.where(n < 0, -phase, phase)), k)
    if form is Form.IMPROPER_DIHEDRAL:
        wraps = np.ones(len(terms), np.int32)
        return t.Impropers(atoms, np.radians(columns[0]), columns[1] / 2, wraps)
    if form is Form.BENDING_TORSION:
        return t.BendingTorsions(atoms, values[:, :1] * values[:, 1:])
    if form is Form.FOURIER_DIHEDRAL:
        values = values @ _FROM_FOURIER
    return t.RyckaertBellemansTorsions(atoms, values)


def _cmaps(terms: Terms, field: ForceField) -> t.Cmaps:
    used, maps = np.unique(terms.values[:, 0].astype(np.int64), return_inverse=True)
    grids = []
    for _, energies, place in (field.cmaps[index] for index in used):
        if len(energies) % 2:
            raise Fault(place, "a CMAP with an odd number of rows is not supported")
        grids.append(np.roll(energies, len(energies) // 2, axis=(0, 1)))  # to start at zero
    atoms = terms.atoms[:, [0, 1, 2, 3, 1, 2, 3, 4]].astype(np.int32)
    return t.Cmaps(atoms, maps.astype(np.int32), tuple(grids))

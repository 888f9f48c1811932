"""Checking virtual sites, and dropping the terms that their construction holds constant.

The rules are grompp's. They go by which atoms a term has, and not by whether its energy varies.
"""

from collections import defaultdict

import numpy as np

from ...model.arrays import pair_keys
from .atoms import Atoms
from .forms import Form, Interactions, Terms, Trait, gathered, having, keep
from .lines import Flags, Integers, distinct_rows, refuse

_FIXED_DISTANCE = (Form.SITE_3FD, Form.SITE_3FAD, Form.SITE_4FD, Form.SITE_4FDN)


def drop_repeated_sites(interactions: Interactions) -> None:
    """A line that constructs a site just as an earlier one does changes nothing in GROMACS."""
    for form, terms in having(interactions, Trait.SITE).items():
        sites = terms.atoms[:, 0]
        firsts, lines = distinct_rows(np.column_stack([sites, terms.places]))
        suspects = np.flatnonzero(np.bincount(sites[firsts])[sites] > 1)
        contents: dict[int, bytes] = defaultdict(bytes)
        for row in suspects.tolist():
            contents[lines[row]] += terms.atoms[row].tobytes() + terms.values[row].tobytes()
        earliest: dict[bytes, int] = {}
        again = [line for line, text in contents.items() if earliest.setdefault(text, line) != line]
        keep(interactions, form, ~np.isin(lines, again))


def find_sites(interactions: Interactions, atoms: Atoms, used: Flags) -> Flags:
    """(atoms,) which are virtual sites. Refuses the `used` particles that we cannot move."""
    site = np.zeros(len(atoms), bool)
    for form, terms in reversed(having(interactions, Trait.SITE).items()):
        sites, places = terms.atoms[:, 0], terms.places
        if form is Form.SITE_N:
            lines = distinct_rows(np.column_stack([sites, places]))[0]
            sites, places = sites[lines], places[lines]
        again = site[sites] | (np.bincount(sites)[sites] > 1)
        refuse(again, places, "this virtual site is constructed twice")
        site[sites] = True
        cause = "a parent can be a virtual site only if its section or function is a lower one"
        refuse(site[terms.atoms[:, 1:]], terms.places, cause)
    particles = atoms.of_type("particle")
    for wrong, cause in (
        (np.isin(particles, ["S", "B"]), "is a shell, and polarisation is not supported"),
        (site & (atoms.masses != 0), "is a virtual site, and so must have no mass"),
        (~site & (particles == "V"), "has the type of a virtual site, but is not constructed"),
        (~site & (atoms.masses <= 0), "has no mass, and is not a virtual site"),
    ):
        row = (wrong & used).argmax()
        refuse(wrong & used, atoms.places, f"the atom {atoms.names[row]} {cause}")
    return site


def drop_constant_terms(interactions: Interactions, site: Flags) -> None:
    """Raises a Fault if a constraint on a virtual site is left."""
    if not site.any():
        return
    constructions = _Constructions(interactions, site)
    for form, terms in list(interactions.items()):
        dihedral = form in (Form.PROPER_DIHEDRAL, Form.IMPROPER_DIHEDRAL)
        if dihedral or form.traits & (Trait.STRETCH | Trait.CONSTRAINT | Trait.BEND):
            rows = np.flatnonzero(site[terms.atoms].any(axis=1))
            constant = rows[constructions.hold_constant(form, terms[rows])]
            keep(interactions, form, np.delete(np.arange(len(terms)), constant))
    for form, terms in interactions.items():
        if form.traits & Trait.CONSTRAINT or form is Form.SETTLE:
            refuse(site[terms.atoms], terms.places, "a virtual site cannot be constrained")


class _Constructions:
    """Each site's form and parents. Those of [ virtual_sitesn ] count as having none."""

    def __init__(self, interactions: Interactions, site: Flags) -> None:
        self.site = site
        self.parents = np.full((len(site), 4), -1)
        self.members: dict[Form, Integers] = {}
        for form, terms in having(interactions, Trait.SITE).items():
            if form is not Form.SITE_N:
                self.members[form] = terms.atoms[:, 0]
                self.parents[terms.atoms[:, 0], : terms.atoms.shape[1] - 1] = terms.atoms[:, 1:]
        self.counts = (self.parents >= 0).sum(axis=1)

        # Whether each parent is constrained to the next, and the last to the first.
        held = [gathered(interactions, Trait.CONSTRAINT, 2)[0]]
        if Form.SETTLE in interactions:
            held.append(interactions[Form.SETTLE].atoms[:, :2])
        parents, counts = self.parents[self.counts > 0], self.counts[self.counts > 0, None]
        following = np.take_along_axis(parents, np.arange(1, 5) % counts, axis=1)
        sides = pair_keys(np.stack([parents, following], axis=2).reshape(-1, 2))
        constrained = np.isin(sides, pair_keys(np.concatenate(held))).reshape(-1, 4)
        self.rigid = np.ones(len(site), bool)
        self.rigid[self.counts > 0] = (constrained | (parents < 0)).all(axis=1)

    def _are(self, *forms: Form) -> Flags:
        flags = np.zeros(len(self.site), bool)
        for form in forms:
            flags[self.members.get(form, [])] = True
        return flags

    def hold_constant(self, form: Form, terms: Terms) -> Flags:
        """(terms,) for terms with a virtual site."""
        atoms = terms.atoms
        real, built = ~self.site[atoms], self.counts[atoms] > 0
        first = atoms[np.arange(len(atoms)), built.argmax(axis=1)]
        parents = self.parents[first]
        # The term's other atoms must be the first site's parents, or sites with the same parents.
        is_parent = atoms[:, :, None] == parents[:, None]
        same_count = self.counts[atoms] == self.counts[first, None]
        shared = (self.parents[atoms][..., None] == parents[:, None, None]).any(axis=3).all(axis=2)
        siblings = shared | ~same_count if form.section == "dihedrals" else shared & same_count
        within: Flags = np.where(real, is_parent.any(axis=2), siblings | ~built).all(axis=1)
        if form.section == "dihedrals":
            return np.asarray(within & built.any(axis=1))

        # The parents must be rigid too, unless the construction itself fixes the term.
        fixed = (
            self._are(Form.SITE_3FAD) if form.section == "angles" else self._are(*_FIXED_DISTANCE)
        )
        by_construction = np.where(real, is_parent[..., :2].any(axis=2), fixed[atoms] | ~built)
        within &= by_construction.all(axis=1) | self.rigid[first]
        if form.section == "angles":
            return within
        if form.traits & Trait.CONSTRAINT:
            fixed |= self._are(Form.SITE_3OUT)
        to_first_parent = fixed[first] & (real & is_parent[..., 0]).any(axis=1)
        return np.asarray((within & built.any(axis=1)) | to_first_parent)

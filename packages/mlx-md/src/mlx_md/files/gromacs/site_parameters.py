"""The parameters of virtual sites that a topology leaves out, from its bonds and angles.

pdb2gmx writes hydrogens so: Feenstra, Hess and Berendsen, J. Comput. Chem. 20, 786 (1999). In the
formulas, s is the site, i the first parent, and j, k and m are the other parents.
"""

import numpy as np

from ...model.arrays import Floats
from .atoms import Atoms
from .forms import Form, Interactions, Terms, Trait, gathered, having
from .lines import Flags, Integers, look_up, refuse


def derive_site_parameters(interactions: Interactions, atoms: Atoms) -> None:
    """Fill in the values that are NaN."""
    for form, terms in having(interactions, Trait.SITE).items():
        if not form.parameters or not (unset := np.isnan(terms.values[:, 0])).any():
            continue
        sites = terms[unset]
        values = np.column_stack(_Geometry(interactions, atoms, sites).parameters(form))
        cause = f"this line has no parameters, and the bonds and angles give none for {form}"
        refuse(~np.isfinite(values), sites.places, cause)
        terms.values[unset] = values


class _Geometry:
    """The equilibrium geometry around some sites. What the topology does not give is NaN."""

    def __init__(self, interactions: Interactions, atoms: Atoms, sites: Terms) -> None:
        self.atoms, self.sites = atoms, sites
        self.sign = np.where(sites.values[:, -1] == -1, -1, 1)
        near = np.zeros(len(atoms), bool)
        near[sites.atoms] = True
        bonds, lengths = gathered(interactions, Trait.STRETCH | Trait.CONSTRAINT, 2)
        angles, degrees = gathered(interactions, Trait.BEND, 3)
        # Each is there in both directions.
        chosen = np.repeat(near[bonds].any(axis=1), 2)
        self.bonds = np.stack([bonds, bonds[:, ::-1]], 1).reshape(-1, 2)[chosen]
        self.lengths = np.repeat(lengths, 2)[chosen]
        chosen = np.repeat(near[angles].any(axis=1), 2)
        self.angles = np.stack([angles, angles[:, ::-1]], 1).reshape(-1, 3)[chosen]
        self.radians = np.radians(np.repeat(degrees, 2)[chosen])

    def length(self, *atoms: Integers) -> Floats:
        return look_up(self.bonds, self.lengths, np.column_stack(atoms))

    def angle(self, *atoms: Integers) -> Floats:
        return look_up(self.angles, self.radians, np.column_stack(atoms))

    def parameters(self, form: Form) -> list[Floats]:
        if form in (Form.SITE_2, Form.SITE_2FD):
            return [self.sites.values[:, 0]]
        if form is Form.SITE_3:
            return self._on_dummy_masses(1.0, 0.0)[:2]
        s, i, *others = self.sites.atoms.T
        distance = self.length(s, i)
        angles = [self.angle(s, i, other) for other in others]
        if form is Form.SITE_3FAD:
            return [180 + self.sign * (np.degrees(angles[0]) - 180), distance]
        arms = [self.length(i, other) for other in others]
        # The parts of each arm that are along the bond to the site, and across it.
        along = [arm * np.cos(angle) for arm, angle in zip(arms, angles, strict=True)]
        across = [arm * np.sin(angle) for arm, angle in zip(arms, angles, strict=True)]
        if form is Form.SITE_3FD:
            return [across[0] / (across[0] + across[1]), -distance]
        if form is Form.SITE_4FDN:
            return [along[0] / along[1], along[0] / along[2], distance]
        between = [self.angle(others[0], i, other) for other in others[1:]]
        if form is Form.SITE_4FD:
            return [*_balancing_weights(across, angles, between), -distance]
        general = _out_of_plane(distance, arms, angles, between[0])
        methyl = self._on_dummy_masses(-0.5, np.sqrt(0.75))
        a, b, c = np.where(self._has_dummy_masses(), methyl, general)
        return [a, b, self.sign * c]

    def _has_dummy_masses(self) -> Flags:
        names = [name.upper() for name in self.atoms.type_names]
        types = self.atoms.types[self.sites.atoms[:, 2:]]
        amine, methyl = (
            np.array([name.startswith(start) for name in names])[types].all(axis=1)
            for start in ("MNH", "MCH3")
        )
        return np.asarray(amine | methyl)

    def _on_dummy_masses(self, cosine: float, sine: float) -> list[Floats]:
        """a, b and c of the atoms of a CH3 or NH3 group, whose mass is on j and k.

        The group's heavy atom follows those two. Seen along its bond to i, a hydrogen is turned
        away from j by the angle that has `cosine` and `sine`.
        """
        s, i, j, k = self.sites.atoms.T
        heavy = np.maximum(j, k) + 1
        arm, half_span = self.length(i, j), self.length(j, k) / 2
        sound = self._has_dummy_masses() & (arm == self.length(i, k))
        height = np.where(sound, np.sqrt(arm**2 - half_span**2), np.nan)
        bond, angle = self.length(heavy, s), self.angle(i, heavy, s)
        along = self.length(i, heavy) - np.where(s == heavy, 0, bond * np.cos(angle))
        across = np.where(s == heavy, 0, bond * np.sin(angle))
        mean, difference = along / height / 2, cosine * across / half_span / 2
        return [mean + difference, mean - difference, sine * across / (2 * height * half_span)]


def _out_of_plane(
    distance: Floats, arms: list[Floats], angles: list[Floats], between: Floats
) -> list[Floats]:
    """a, b and c in s - i = a (j - i) + b (k - i) + c (j - i) x (k - i), with c negative."""
    on_j, on_k = distance * np.cos(angles)
    cosine, sine = np.cos(between), np.sin(between)
    a, b = (on_j - on_k * cosine) / sine**2, (on_k - on_j * cosine) / sine**2
    height = np.sqrt(distance**2 - a * on_j - b * on_k)
    return [a / arms[0], b / arms[1], -height / (arms[0] * arms[1] * sine)]


def _balancing_weights(
    across: list[Floats], angles: list[Floats], between: list[Floats]
) -> list[Floats]:
    """The weights of k and m at which the mean of j, k and m is on the line through s and i."""
    points = []
    for n, side in ((1, 1), (2, -1)):  # seen along that line, k and m are on either side of j
        cosine = np.cos(between[n - 1]) - np.cos(angles[0]) * np.cos(angles[n])
        cosine /= np.sin(angles[0]) * np.sin(angles[n])
        points.append((across[n] * cosine - across[0], side * across[n] * np.sqrt(1 - cosine**2)))
    (kx, ky), (mx, my) = points
    determinant = kx * my - ky * mx
    return [-across[0] * my / determinant, across[0] * ky / determinant]

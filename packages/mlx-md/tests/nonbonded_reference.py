"""Every nonbonded scheme in float64, from the manuals' formulas and with none of our own code."""

import numpy as np
from scipy.special import erf, erfc, gammainc

from mlx_md.system import COULOMB, MixedLennardJones, Nonbonded, System, TabulatedLennardJones
from mlx_md.terms import Pairs

BOX = np.array([[2.5, 0, 0], [0.3, 2.6, 0], [-0.4, 0.2, 2.7]])
MESH = {"cutoff": 1.0, "alpha": 3.0, "grid": (56, 56, 56)}
LJ_MESH = {"lj_pme": True, "lj_alpha": 3.0, "lj_grid": (56, 56, 56)}
FIELD = {"cutoff": 1.0, "electrostatics": "reaction-field"}
SCHEMES = {
    "CHARMM's force switch, 12-6-4": MESH
    | {"table": True, "c4": True, "lj_modifier": "charmm-force-switch", "switch": 0.6},
    "GROMACS's force switch, reaction field": FIELD
    | {"lj_modifier": "gromacs-force-switch", "switch": 0.6, "epsilon_r": 2.5, "epsilon_rf": 20},
    "shifted LJ-PME": MESH
    | LJ_MESH
    | {"lj_modifier": "shift", "coulomb_shift": True, "epsilon_r": 2},
    "tabulated LJ-PME, two cutoffs, OpenMM's field": FIELD
    | LJ_MESH
    | {"table": True, "lj_cutoff": 0.7, "rf_exclusions": False},
}
PARTS = {
    "coulomb": ("coulomb_direct", "exclusion_correction", "coulomb_reciprocal"),
    "lennard_jones": ("lennard_jones", "lj_exclusion_correction", "lj_reciprocal"),
    "pairs_14": ("pairs_14",),
}


def trimers(table=False, c4=False, **scheme):
    """64 molecules of three kinds of atom, and their positions. Each has one scaled pair."""
    random = np.random.default_rng(0)
    centres = (np.indices((4, 4, 4)).reshape(3, -1).T + random.uniform(0, 0.25, (64, 3))) / 4 @ BOX
    arms = random.normal(size=(64, 3, 3))
    arms *= np.array([0, 0.09, 0.12])[:, None] / np.linalg.norm(arms, axis=2, keepdims=True)
    types, first = np.tile([0, 1, 2], 64), 3 * np.arange(64)[:, None]
    sigma, epsilon = np.array([0.42, 0.2, 0.28]), np.array([2.0, 0.3, 0.8])
    lj = MixedLennardJones(sigma[types], epsilon[types])
    if table:
        sigma6 = np.outer(sigma, sigma) ** 3
        c6 = 4 * np.outer(epsilon, epsilon) ** 0.5 * sigma6 * (1.3 - 0.3 * np.eye(3))
        lj = TabulatedLennardJones(types, c6 * sigma6, c6, 0.02 * (1 + np.eye(3)) if c4 else None)
    exclusions = (first[:, None] + [[0, 1], [0, 2], [1, 2]]).reshape(-1, 2)
    nonbonded = Nonbonded(np.array([-0.25, 0.1, 0.15])[types], lj, exclusions, **scheme)
    system = System(
        masses=np.full(192, 12.0),
        box=BOX,
        nonbonded=nonbonded,
        constraint_pairs=[],
        constraint_lengths=[],
        molecules=np.arange(64).repeat(3),
        remove_center_of_mass_motion=False,
        pairs_14=Pairs(np.c_[first, first + 2], *np.outer([-0.01, 1e-11, 1e-6], np.ones(64))),
    )
    return system, (centres[:, None] + arms).reshape(-1, 3)


def modified(n, r, kind, start, cutoff):
    """What takes the place of r^-n within the cutoff."""
    if kind == "shift":
        return r**-n - cutoff**-n
    if kind == "switch":
        x = np.clip((r - start) / (cutoff - start), 0, 1)
        return r**-n * (1 - 10 * x**3 + 15 * x**4 - 6 * x**5)
    if kind == "charmm-force-switch":
        h = n / 2
        outer = cutoff**h / (cutoff**h - start**h) * (r**-h - cutoff**-h) ** 2
        return np.where(r < start, r**-n - (start * cutoff) ** -h, outer)
    if kind == "gromacs-force-switch":
        # The energy gains a cubic and a quartic, which end its slope and curvature at the cutoff.
        w = cutoff - start
        slopes = [n * cutoff ** (-n - 1), -n * (n + 1) * cutoff ** (-n - 2)]
        a, b = np.linalg.solve([[3 * w**2, 4 * w**3], [6 * w, 12 * w**2]], slopes)
        x = np.maximum(r - start, 0)
        return r**-n + a * x**3 + b * x**4 - (cutoff**-n + a * w**3 + b * w**4)
    return r**-n


def coefficients(lj):
    """(atoms, atoms) for each power."""
    if isinstance(lj, MixedLennardJones):
        sigma, depth = np.add.outer(lj.sigma, lj.sigma) / 2, np.outer(lj.epsilon, lj.epsilon) ** 0.5
        return {12: 4 * depth * sigma**12, 6: -4 * depth * sigma**6}
    tables = {12: lj.c12, 6: -lj.c6} | ({} if lj.c4 is None else {4: -lj.c4})
    return {n: table[np.ix_(lj.types, lj.types)] for n, table in tables.items()}


def energies(system, x, box, alpha=None, lj_alpha=None, near=None, impulse=False):
    """By kind, without the tail correction. The meshes are sums over waves.

    With `near`, positions and a box, the pairs within the cutoffs are those that are so there.
    With `impulse`, the step in a pair's energy is spread over the last 4% of its cutoff.
    """
    nb, (i, j) = system.nonbonded, np.triu_indices(system.atoms, 1)

    def distances(x, box):
        d = x[j] - x[i]
        return np.linalg.norm(d - np.rint(d @ np.linalg.inv(box)) @ box, axis=1)

    r, volume = distances(x, box), np.linalg.det(box)
    listed, excluded = distances(*near) if near else r, system.molecules[i] == system.molecules[j]

    def within(cutoff, energy):
        depth = np.minimum((cutoff - r) / (0.04 * cutoff), 1)
        step = impulse * energy(np.full(len(r), cutoff)) * (4 * depth - 3 * depth**2)
        return (energy(r) + step)[(listed < cutoff) & ~excluded].sum()

    waves = (np.indices((25, 25, 25)).reshape(3, -1).T - 12)[25**3 // 2 :] @ np.linalg.inv(box).T
    m = np.linalg.norm(waves, axis=1)

    def powers(weights):
        return np.abs(np.exp(2j * np.pi * waves @ x.T) @ weights) ** 2

    q, cutoff = nb.charges * (COULOMB / nb.epsilon_r) ** 0.5, nb.cutoff
    qq = q[i] * q[j]
    if alpha is None:
        outside, inside = nb.epsilon_rf or 1e30, nb.epsilon_r
        k = (outside - inside) / (2 * outside + inside) / cutoff**3
        c = 3 * outside / (2 * outside + inside) / cutoff
        coulomb = within(cutoff, lambda r: qq * (1 / r + k * r * r - c))
        coulomb += nb.rf_exclusions * ((qq * (k * r * r - c))[excluded].sum() - c / 2 * q @ q)
    else:
        shift = nb.coulomb_shift * erfc(alpha * cutoff) / cutoff
        coulomb = within(cutoff, lambda r: qq * (erfc(alpha * r) / r - shift))
        coulomb -= (qq * erf(alpha * r) / r)[excluded].sum() + alpha / np.pi**0.5 * q @ q
        weights = np.exp(-((np.pi * m[1:] / alpha) ** 2)) / m[1:] ** 2
        coulomb += weights @ powers(q)[1:] / (np.pi * volume)

    cutoff, of_power = nb.lj_cutoff or nb.cutoff, coefficients(nb.lennard_jones)
    kind = nb.lj_modifier or ("switch" if nb.switch else "none")
    lennard_jones = sum(
        within(cutoff, lambda r, n=n, c=c: c[i, j] * modified(n, r, kind, nb.switch, cutoff))
        for n, c in of_power.items()
    )
    if lj_alpha is not None:
        roots, b = (-of_power[6].diagonal()) ** 0.5, np.pi * m / lj_alpha

        def on_mesh(r):
            return roots[i] * roots[j] * gammainc(3, (lj_alpha * r) ** 2) / r**6

        lennard_jones += within(cutoff, lambda r: on_mesh(r) - (kind == "shift") * on_mesh(cutoff))
        lennard_jones += on_mesh(r)[excluded].sum() + lj_alpha**6 / 12 * roots @ roots
        weights = ((1 - 2 * b * b) * np.exp(-b * b) + 2 * b**3 * np.pi**0.5 * erfc(b)) / 3
        weights[0] /= 2  # the others stand for their opposites too
        lennard_jones -= np.pi**1.5 * lj_alpha**3 / volume * weights @ powers(roots)

    pairs = system.pairs_14
    s = np.linalg.norm(np.diff(x[pairs.atoms], axis=1)[:, 0], axis=1)
    scaled = COULOMB / nb.epsilon_r * pairs.charge_product / s + pairs.c12 / s**12 - pairs.c6 / s**6
    return {"coulomb": coulomb, "lennard_jones": lennard_jones, "pairs_14": scaled.sum()}

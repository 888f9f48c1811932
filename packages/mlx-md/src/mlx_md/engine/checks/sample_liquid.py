"""A made-up liquid of small rigid molecules, for the self-check of one variant of the kernels."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from ...forces.nonbonded.pair_function import IMPULSE_SHELL
from ...model.arrays import Floats
from ...system import MixedLennardJones, Nonbonded, System, TabulatedLennardJones

COUPLED = 6  # the kinds of molecule are mlx-constraints' kinds of cluster
_TETRAHEDRON = 0.058 * np.array([[0, 0, 0], [1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
# Moves some molecules off the lattice, where forces cancel. It leaves no pair within rounding of
# the cutoff, or of the inner edge of the impulse's shell.
_SHIFT = np.array([-0.022, -0.025, -0.017])
# For each kind: the positions in nm, and the constrained pairs.
_MOLECULES = {
    0: (np.array([[0, 0, 0], [0.09572, 0, 0], [-0.024, 0.09266, 0]]), [(0, 1), (0, 2), (1, 2)]),
    **{n: (_TETRAHEDRON[:n], [(0, k) for k in range(1, n)]) for n in range(1, 6)},
    COUPLED: (_TETRAHEDRON[:4], [(1, 0), (0, 2), (2, 3)]),
}

# The fields that a `Variant` and a `Nonbonded` share.
SCHEME = (
    "cutoff",
    "lj_modifier",
    "lj_cutoff",
    "electrostatics",
    "epsilon_r",
    "epsilon_rf",
    "coulomb_shift",
)


class Variant(NamedTuple):
    """What decides the source of the pair and update kernels."""

    cutoff: float = 0.9
    switch: float | None = None
    alpha: float | None = None  # by default, that of the usual Ewald tolerance
    tabulated: bool = False
    kinds: tuple[int, ...] = (0, 1)
    has_c4: bool = False
    lj_alpha: float = 0.0  # with LJ-PME
    periodic: bool = True
    # The rest are as in `Nonbonded`.
    lj_modifier: str | None = None
    lj_cutoff: float | None = None
    electrostatics: str = "pme"
    epsilon_r: float = 1.0
    epsilon_rf: float | None = None
    coulomb_shift: bool = False

    @property
    def scale(self) -> float:
        """Of the sample's lengths. It is the same liquid at any cutoff, in other units."""
        return self.cutoff / 0.9 if self.cutoff < math.inf else 1.0


def sample_liquid(variant: Variant) -> tuple[System, Floats]:
    """125 molecules, so far apart that no force drowns the others, and their positions."""
    box, scale = np.array([[2.1, 0, 0], [0.1, 2.2, 0], [-0.2, 0.3, 2.3]]), variant.scale
    sites = np.indices((5, 5, 5)).reshape(3, -1).T / 5 @ box
    sites[::3] += _SHIFT
    positions: list[Floats] = []
    molecules: list[int] = []
    constrained: list[tuple[int, int]] = []
    excluded: list[tuple[int, int]] = []
    for number, (site, kind) in enumerate(zip(sites, itertools.cycle(variant.kinds))):
        (shape, bonds), first = _MOLECULES[kind], len(molecules)
        constrained += [(first + i, first + j) for i, j in bonds]
        excluded += itertools.combinations(range(first, first + len(shape)), 2)
        positions.append(scale * (site + shape))
        molecules += [number] * len(shape)
    x, heavy = np.concatenate(positions), np.diff(molecules, prepend=-1) > 0
    if variant.lj_cutoff:
        stretch = _clear_of_cutoffs(x, scale * box, [variant.cutoff, variant.lj_cutoff])
        x, box = stretch * x, stretch * box
    pairs = np.array(constrained, np.int32).reshape(-1, 2)

    sigma, epsilon = scale * np.array([0.1, 0.36]), scale**2 * np.array([0.3, 1.0])
    types = heavy.astype(np.int32)
    lennard_jones: MixedLennardJones | TabulatedLennardJones
    if variant.tabulated:
        c6 = 4 * np.outer(epsilon, epsilon) ** 0.5 * np.outer(sigma, sigma) ** 3
        c4 = c6 / np.outer(sigma, sigma) if variant.has_c4 else None
        lennard_jones = TabulatedLennardJones(types, c6 * np.outer(sigma, sigma) ** 3, c6, c4)
    else:
        lennard_jones = MixedLennardJones(sigma[types], epsilon[types])
    system = System(
        masses=np.where(heavy, 16.0, 1.0),
        box=scale * box if variant.periodic else None,
        nonbonded=Nonbonded(
            charges=np.where(heavy, -0.2, 0.1) * (scale**3 * variant.epsilon_r) ** 0.5,
            lennard_jones=lennard_jones,
            exclusions=np.array(excluded, np.int32).reshape(-1, 2),
            switch=variant.switch,
            alpha=variant.alpha,
            grid=None if variant.alpha is None else (8, 8, 8),
            lj_pme=bool(variant.lj_alpha),
            **{name: getattr(variant, name) for name in SCHEME},
        ),
        constraint_pairs=pairs,
        constraint_lengths=np.linalg.norm(x[pairs[:, 0]] - x[pairs[:, 1]], axis=1),
        molecules=np.array(molecules, np.int32),
        remove_center_of_mass_motion=False,
    )
    return system, x


def _clear_of_cutoffs(x: Floats, box: Floats, cutoffs: list[float]) -> float:
    """A factor on all lengths that leaves no pair where rounding decides its side of a cutoff.

    `_SHIFT` does that for the one cutoff that sets the sample's scale, but a second is anywhere.
    """
    i, j = np.triu_indices(len(x), 1)
    d = x[j] - x[i]
    r = np.linalg.norm(d - np.rint(d @ np.linalg.inv(box)) @ box, axis=1)
    edges = np.outer(cutoffs, [1, 1 - IMPULSE_SHELL]).reshape(-1, 1)
    stretches = 1 + 1e-4 * np.arange(8)
    return float(max(stretches, key=lambda stretch: np.abs(stretch * r / edges - 1).min()))

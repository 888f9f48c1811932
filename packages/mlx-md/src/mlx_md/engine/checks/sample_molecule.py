"""A small made-up system with every kind of bonded term and virtual site, for the self-checks."""

from typing import Any

import mlx.core as mx
import numpy as np

from ... import _simt, terms
from ...forces.nonbonded.excluded import DispersionExclusions, ReactionFieldExclusions
from ...model.arrays import Indices
from ...system import MixedLennardJones, Nonbonded, System

CHAIN = 40  # more than one span of each kind of term
WATERS, SITES = 3, 6

# For each rarer form, the atoms of one term and the largest value of each of its fields.
FORM_SAMPLES: dict[type[terms.Table], tuple[int, tuple[Any, ...]]] = {
    terms.QuarticBonds: (2, (0.2, 1e5)),
    terms.MorseBonds: (2, (0.2, 400, 20)),
    terms.CubicBonds: (2, (0.2, 2000, 10)),
    terms.FeneBonds: (2, (0.5, 2000)),
    terms.FlatBottomedBonds: (2, (0.1, 0.2, 0.4, 2000)),
    terms.CosineAngles: (3, (3, 20)),
    terms.RestrictedAngles: (3, (3, 20)),
    terms.QuarticAngles: (3, (3, [1, -2, 3, -4, 5])),
    terms.LinearAngles: (3, (0.8, 2000)),
    terms.BondBondTerms: (3, (0.2, 0.2, 2000)),
    terms.BondAngleTerms: (3, (0.2, 0.2, 0.3, 2000)),
    terms.RestrictedTorsions: (4, (3, 20)),
    terms.BendingTorsions: (4, ([1, -2, 3, -4, 5],)),
    ReactionFieldExclusions: (2, (50, 100, 0.2)),
    DispersionExclusions: (2, (1e-5, 18)),
}


def sample_terms(kind: type[terms.Table]) -> terms.Table:
    """Terms of a rarer form along the helix of `sample_system`."""
    random, (width, limits) = np.random.default_rng(0), FORM_SAMPLES[kind]
    atoms = runs(width)
    values = (random.uniform(0.5, 1, (len(atoms), *np.shape(most))) * most for most in limits)
    return kind(atoms, *values)


def runs(width: int) -> Indices:
    """Each `width` consecutive atoms of the helix."""
    return np.arange(CHAIN - width + 1, dtype=np.int32)[:, None] + np.arange(width, dtype="i4")


def sample_system() -> tuple[System, mx.array, mx.array]:
    """A distorted helix, waters and virtual sites, with positions and corrections.

    Each kind of term gives forces of about the same size, so that none hides a fault in another.
    """
    random = np.random.default_rng(0)
    atoms = CHAIN + 3 * WATERS + SITES
    turn = 1.9 * np.arange(atoms)
    exact = np.c_[0.07 * np.cos(turn), 0.07 * np.sin(turn), 0.05 * turn, np.zeros(atoms)]
    exact += random.uniform(-0.02, 0.02, exact.shape)
    # Far coarser than float32, so that a correction that goes unread shows.
    coarse = np.round(exact, 2)

    def values(width: int, *limits: float) -> list[np.ndarray]:
        return [random.uniform(limit / 2, limit, len(runs(width))) for limit in limits]

    sides = CHAIN + 3 * np.arange(WATERS)[:, None, None] + [[0, 1], [0, 2], [1, 2]]
    exclusions = np.r_[runs(2), runs(3)[:, ::2], runs(4)[:, ::3], sides.reshape(-1, 2), [[0, 30]]]
    four, five = runs(4), runs(5)
    angle, k = values(4, 6, 1)
    system = System(
        masses=np.r_[np.ones(atoms - SITES), np.zeros(SITES)],
        box=10 * np.eye(3),
        nonbonded=Nonbonded(
            charges=random.uniform(-0.8, 0.8, atoms),
            lennard_jones=MixedLennardJones(np.zeros(atoms), np.zeros(atoms)),
            exclusions=exclusions,
            cutoff=1.0,
        ),
        constraint_pairs=np.empty((0, 2), np.int32),
        constraint_lengths=np.empty(0),
        molecules=np.zeros(atoms, np.int32),
        remove_center_of_mass_motion=False,
        bonds=terms.Bonds(runs(2), *values(2, 0.2, 2000)),
        angles=terms.Angles(runs(3), *values(3, 3, 20)),
        torsions=terms.PeriodicTorsions(four, four[:, 0] % 6 + 1, *values(4, 6, 3)),
        rb_torsions=terms.RyckaertBellemansTorsions(four, random.normal(size=(len(four), 6))),
        impropers=terms.Impropers(four[:, [1, 0, 2, 3]], angle, k, four[:, 0] % 2),
        cmaps=terms.Cmaps(
            np.c_[five[:, :4], five[:, :0:-1][:, [0, 2, 1, 3]]],
            five[:, 0] % 2,
            (random.normal(0, 5, (6, 6)), random.normal(0, 5, (9, 9))),
        ),
        pairs_14=terms.Pairs(four[:, ::3], *values(4, 0.1, 1e-6, 1e-3)),
        offset_sites=terms.OffsetSites(
            np.array([[atoms - 4, 0, 1, 0], [atoms - 3, 1, 2, 3]]),
            np.array([[0.3, 0, 0], [0.2, -0.4, 5]]),
        ),
        frame_sites=terms.FrameSites(
            np.array([[atoms - 2, 2, 3, 4, 4], [atoms - 1, 6, 3, 5, 7]]),
            np.array(
                [
                    [[1, 0, 0, 0], [-1, 1, 0, 0], [0, -1, 1, 0]],
                    [[0.4, 0.3, 0.2, 0.1], [-1, 0.5, 0.5, 0], [-1, 0, 0, 1]],
                ]
            ),
            np.array([[0.03, -0.02, 0.04], [-0.05, 0.01, 0.02]]),
        ),
        bisector_sites=terms.BisectorSites(
            np.array([[atoms - 5, 8, 7, 9]]),
            np.array([[[1, 0, 0], [-1, 1, 0], [-1, 0, 1]]]),
            np.array([[-0.04, 0.02, 0.05]]),
        ),
        # One of its parents is a site.
        center_sites=terms.CenterSites(
            np.c_[np.full(5, atoms - 6), [9, 10, atoms - 2, 11, 12]], np.arange(1.0, 6)
        ),
    )
    return system, _simt.to_device(coarse), _simt.to_device(exact - coarse)

"""Velocities for other masses than those that they were sampled with."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import lsqr

from ..model.arrays import Floats
from ..system import System
from .reading import Coordinates

_SAME_MASS = 1e-3  # relative; force fields round their masses differently
_SAMPLED_ATOMS = 2000  # of each kind, for the ratio of speeds that a set of masses gives


def saved_velocities(
    saved: Coordinates, rotation: Floats, positions: Floats, system: System, own_masses: Floats
) -> Floats | None:
    """For the masses of `system`, where those of its topology are `own_masses`."""
    if saved.velocities is None:
        return None
    velocities = saved.velocities @ rotation
    if saved.masses is not None:
        return with_new_masses(velocities, positions, system, saved.masses)
    if suit_new_masses(velocities, positions, system, own_masses):
        return velocities
    return with_new_masses(velocities, positions, system, own_masses)


def with_new_masses(
    velocities: Floats, positions: Floats, system: System, old_masses: Floats
) -> Floats:
    """Velocities of the same kinetic energy under the masses of `system`, in nm/ps.

    Each is scaled by the root of old over new mass. That makes constrained bonds stretch, and the
    first step would take that energy away, so it is moved into the motions that are free. Molecules
    whose masses stay keep their velocities. `positions` has whole molecules.
    """
    changed = ~np.isclose(system.masses, old_masses, rtol=_SAME_MASS)
    chosen = np.isin(system.molecules, system.molecules[changed]) & (system.masses > 0)
    old, new = (masses[:, None] * chosen[:, None] for masses in (old_masses, system.masses))
    if not old.any():
        return velocities
    drift = (old * velocities).sum(axis=0) / old.sum()
    thermal = velocities - drift
    free = _along_constraints(np.sqrt(old) * thermal, positions, system, new)
    free -= (new * free).sum(axis=0) / new.sum()
    free *= np.sqrt((old * thermal**2).sum() / ((new * free**2).sum() or 1.0))
    return np.where(chosen[:, None], free + drift * np.sqrt(old.sum() / new.sum()), velocities)


def suit_new_masses(
    velocities: Floats, positions: Floats, system: System, old_masses: Floats
) -> bool:
    """Whether velocities of unknown origin were clearly sampled with the masses of `system`.

    A restart from a run with heavy hydrogens often comes with the ordinary topology. At any
    temperature, the masses set how fast the atoms that gained mass are, beside those that lost it.
    """
    gained = system.masses > old_masses * (1 + _SAME_MASS)
    lost = system.masses < old_masses * (1 - _SAME_MASS)
    if not (velocities[gained].any() and velocities[lost].any()):
        return False
    random = np.random.default_rng(0)
    chosen = np.isin(system.molecules, system.molecules[gained | lost])

    def log_ratio(samples: list[Floats]) -> float:
        squares = np.square(samples).sum(axis=(0, 2))
        return float(np.log(squares[gained].sum() / squares[lost].sum()))

    def expected(masses: Floats) -> float:
        draws = min(-(-_SAMPLED_ATOMS // min(gained.sum(), lost.sum())), 20)
        noise = random.normal(size=(draws, system.atoms, 3))
        weights = (masses * chosen)[:, None]
        return log_ratio([_along_constraints(n, positions, system, weights) for n in noise])

    # A sum of n squares has a relative variance of 2/n, and each atom has two or more.
    deviation = np.sqrt(1 / gained.sum() + 1 / lost.sum())
    found = log_ratio([velocities])
    from_old, from_new = ((found - expected(m)) / deviation for m in (old_masses, system.masses))
    return bool(abs(from_new) < 4 and from_old**2 - from_new**2 > 9)


def _along_constraints(
    weighted: Floats, positions: Floats, system: System, masses: Floats
) -> Floats:
    """The velocities nearest to `weighted` / sqrt(masses) that keep each constraint's length.

    `masses` is (atoms, 1), and an atom for which it is zero stands still.
    """
    weights = 1 / np.sqrt(np.where(masses > 0, masses, np.inf))
    pairs = system.constraint_pairs[(masses[system.constraint_pairs, 0] > 0).any(axis=1)]
    if len(pairs):
        bonds = positions[pairs[:, :1]] - positions[pairs[:, 1:]]
        values = (bonds * weights[pairs] * [[1], [-1]]).ravel()
        rows, columns = (3 * pairs[..., None] + np.arange(3)).ravel(), np.arange(len(pairs))
        gradients = csr_array((values, (rows, columns.repeat(6))), (weighted.size, len(pairs)))
        stretching = gradients @ lsqr(gradients, weighted.ravel(), atol=1e-10, btol=1e-10)[0]
        weighted = weighted - stretching.reshape(-1, 3)
    velocities: Floats = weighted * weights
    return velocities

"""What masses and bonds say where a file does not: elements, water, and neighbours along bonds."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array, csr_array, eye_array, triu

from ..model.arrays import Floats, Indices, pair_keys, pairs_of
from ..model.topology import ELEMENTS
from ..system.hydrogen_mass import HEAVIEST_HYDROGEN

# In amu, by atomic number, up to curium.
_WEIGHTS = """
    0 1.008 4.003 6.941 9.012 10.811 12.011 14.007 15.999 18.998 20.180 22.990 24.305 26.982 28.085
    30.974 32.06 35.45 39.948 39.098 40.078 44.956 47.867 50.942 51.996 54.938 55.845 58.933 58.693
    63.546 65.38 69.723 72.63 74.922 78.96 79.904 83.798 85.468 87.62 88.906 91.224 92.906 95.95 98
    101.07 102.906 106.42 107.868 112.41 114.818 118.71 121.76 127.6 126.904 131.293 132.905 137.327
    138.905 140.116 140.908 144.242 145 150.36 151.964 157.25 158.925 162.5 164.93 167.259 168.934
    173.05 174.967 178.49 180.948 183.84 186.207 190.23 192.217 195.084 196.967 200.59 204.38 207.2
    208.98 209 210 222 223 226 227 232.038 231.036 238.029 237 244 243 247
"""
ATOMIC_WEIGHTS = np.array(_WEIGHTS.split(), np.float64)
_ROUNDING = 0.1  # amu; force fields give an element's weight at least this closely


def unique_pairs(pairs: Indices) -> Indices:
    """(pairs, 2) each of the pairs once, sorted, and with its lower atom first."""
    keys = np.sort(pair_keys(pairs))
    return pairs_of(keys[np.diff(keys, prepend=-1) != 0])


def guess_elements(masses: Floats, names: ArrayLike, bonds: Indices) -> Indices:
    """(atoms,) atomic numbers, also where masses are repartitioned or include hydrogens.

    It is zero for a particle without mass, and for one with no element's mass, such as a bead.

    Args:
        masses: (atoms,) in amu.
        names: (atoms,) their first letter tells a united CH2 from N.
        bonds: (bonds, 2) the chemical bonds, counting atoms from zero.
    """
    bonds = unique_pairs(bonds)
    bonds = bonds[(masses[bonds] > 0).all(axis=1)]
    partners = np.bincount(bonds.ravel(), minlength=len(masses))
    letters = np.strings.lstrip(np.asarray(names, np.str_), "0123456789").astype("U1")
    # Repartitioning can leave a methyl carbon lighter than its hydrogens.
    light = (masses > 0.5) & (masses < HEAVIEST_HYDROGEN)
    hydrogen = light & (partners > 0) & (partners < 3)
    moved = np.where(hydrogen, masses - ATOMIC_WEIGHTS[1], 0)
    restored = masses + np.bincount(bonds.ravel(), moved[bonds[:, ::-1]].ravel(), len(masses))

    numbers = np.zeros(len(masses), np.int32)
    for mass in (masses, restored):  # the first is right beside deuterium; the second wins
        values, which = np.unique(mass.round(3), return_inverse=True)
        order = np.argsort(ATOMIC_WEIGHTS)
        weights = ATOMIC_WEIGHTS[order]
        nearest = order[np.searchsorted((weights[1:] + weights[:-1]) / 2, values)][which]
        numbers = np.where(abs(ATOMIC_WEIGHTS[nearest] - mass) < _ROUNDING, nearest, numbers)
    for symbol in "CNOS":
        hydrogens = (restored - ATOMIC_WEIGHTS[ELEMENTS.index(symbol)]) / ATOMIC_WEIGHTS[1]
        united = (abs(hydrogens - np.clip(np.rint(hydrogens), 0, 4)) < 0.015) & (letters == symbol)
        numbers[united] = ELEMENTS.index(symbol)
    numbers[hydrogen] = 1
    return numbers.astype(np.int32)


def find_water(atomic_numbers: Indices, bonds: Indices) -> Indices:
    """(waters, 3) the oxygen and the two hydrogens of each water molecule, whatever its names.

    That is an oxygen which is bonded to two hydrogens and to no other atom. The hydrogens may be
    bonded to each other. Bonds to virtual sites, whose atomic number is zero, are ignored.

    Args:
        atomic_numbers: (atoms,)
        bonds: (bonds, 2) the chemical bonds, in any order and with repeats.
    """
    bonds = unique_pairs(bonds[(atomic_numbers[bonds] > 0).all(axis=1)])
    hydrogen = atomic_numbers == 1
    bonds = bonds[~hydrogen[bonds].all(axis=1)]
    partners = np.bincount(bonds.ravel(), minlength=len(atomic_numbers))
    bonds = np.where(hydrogen[bonds[:, :1]], bonds[:, ::-1], bonds)  # with any hydrogen second
    first, second = bonds.T
    fits = (atomic_numbers[first] == 8) & (partners[first] == 2)
    bonds = bonds[fits & hydrogen[second] & (partners[second] == 1)]
    bonds = bonds[np.bincount(bonds[:, 0])[bonds[:, 0]] == 2]
    bonds = bonds[np.lexsort(bonds.T[::-1])]
    return np.column_stack([bonds[::2], bonds[1::2, 1]]).astype(np.int32)


def bonded_neighbours(atoms: int, bonds: Indices, depth: int) -> list[Indices]:
    """The (pairs, 2) whose shortest path has 1 bond, those with 2, and so on up to `depth`.

    Each pair is listed once, with its lower atom first.
    """
    i, j = np.concatenate([bonds, bonds[:, ::-1]]).T
    step = coo_array((np.ones(len(i), bool), (i, j)), shape=(atoms, atoms)).tocsr()
    reached = latest = csr_array(eye_array(atoms, dtype=bool))
    shells = []
    for _ in range(depth):
        latest = (latest @ step) > reached
        reached = reached + latest
        shells.append(np.column_stack(triu(latest, format="coo").coords).astype(np.int32))
    return shells

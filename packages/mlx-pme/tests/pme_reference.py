"""Float64 references that share no code with the package, and systems to try them on."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline
from scipy.spatial.transform import Rotation
from scipy.special import erf, erfc

COULOMB = 138.93545764438198  # kJ/mol nm / e^2
TRICLINIC = np.array([[2.0, 0.0, 0.0], [0.5, 2.125, 0.0], [-0.75, 0.625, 2.25]])
OCTAHEDRON = 2.2 * np.array([[3, 0, 0], [-1, 8**0.5, 0], [-1, -(2**0.5), 6**0.5]]) / 3
DODECAHEDRON = 2.2 * np.array([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0.5**0.5]])
TURN = Rotation.from_rotvec([1, 2, 3]).as_matrix()


class Sum(NamedTuple):
    energy: float
    forces: np.ndarray
    potential: np.ndarray


def lattice(reach):
    return np.array(list(itertools.product(*(range(-r, r + 1) for r in np.broadcast_to(reach, 3)))))


def wave_sum(x, q, box, alpha, waves):
    m = waves[waves.any(axis=1)] @ np.linalg.inv(box).T
    squares = (m * m).sum(axis=1)
    weights = np.exp(-((np.pi / alpha) ** 2) * squares) / (
        np.pi * abs(np.linalg.det(box)) * squares
    )
    phases = np.exp(2j * np.pi * x @ m.T)
    each = phases * (weights * (q @ phases).conj())
    potential = each.real.sum(axis=1)
    return Sum(q @ potential / 2, 2 * np.pi * q[:, None] * (each.imag @ m), potential)


def pair_sum(x, q, box, alpha, cutoff):
    """erfc(alpha r) / r over every image within the cutoff."""
    inverse = np.linalg.inv(box)
    d = x[:, None] - x[None]
    d -= np.rint(d @ inverse) @ box
    forces, potential = np.zeros_like(x), np.zeros(len(x))
    for shift in lattice(np.floor(cutoff * np.linalg.norm(inverse, axis=0) + 0.5).astype(int)):
        vectors = d + shift @ box
        r = np.linalg.norm(vectors, axis=2)
        i, j = np.nonzero((r <= cutoff) & (r > 0))
        r = r[i, j]
        value = erfc(alpha * r) / r
        slope = (value + 2 * alpha / np.sqrt(np.pi) * np.exp(-((alpha * r) ** 2))) / r**2
        np.add.at(potential, i, q[j] * value)
        np.add.at(forces, i, (q[i] * q[j] * slope)[:, None] * vectors[i, j])
    return Sum(q @ potential / 2, forces, potential)


def coulomb(x, q, box, exclusions=()):
    """The Ewald sum, converged to 1e-10. Excluded pairs must be given as their nearest images."""
    volume = abs(np.linalg.det(box))
    alpha = 3.5 / volume ** (1 / 3)
    reach = np.ceil(4.8 * alpha / np.pi * np.linalg.norm(box, axis=1)).astype(int)
    direct, waves = (
        pair_sum(x, q, box, alpha, 4.8 / alpha),
        wave_sum(x, q, box, alpha, lattice(reach)),
    )
    forces, potential = direct.forces + waves.forces, direct.potential + waves.potential
    potential -= 2 * alpha / np.sqrt(np.pi) * q + np.pi * q.sum() / (volume * alpha**2)
    for i, j in exclusions:
        d = x[i] - x[j]
        r = np.linalg.norm(d)
        potential[[i, j]] -= q[[j, i]] / r
        forces[[i, j]] -= np.array([d, -d]) * q[i] * q[j] / r**3
    return Sum(q @ potential / 2, forces, potential)


def coulomb_in_two_dimensions(x, q, box):
    """The energy of a system that repeats in x and y alone: Parry, Surf. Sci. 49, 433 (1975)."""
    area = abs(np.linalg.det(box[:2, :2]))
    alpha = 3 / np.sqrt(area)
    energy = pair_sum(x, q, np.vstack([box[:2], [0, 0, 1e3]]), alpha, 4.8 / alpha).energy
    energy -= alpha / np.sqrt(np.pi) * q @ q
    d = x[:, None] - x[None]
    z = d[..., 2]
    each = -2 * (z * erf(alpha * z) + np.exp(-((alpha * z) ** 2)) / (alpha * np.sqrt(np.pi)))
    for wave in lattice([7, 7, 0])[:, :2]:
        if wave.any():
            vector = 2 * np.pi * np.linalg.inv(box[:2, :2]) @ wave
            k = np.linalg.norm(vector)
            decay = sum(np.exp(k * h) * erfc(k / (2 * alpha) + alpha * h) for h in (z, -z))
            each += np.cos(d[..., :2] @ vector) * decay / k
    return energy + np.pi / (2 * area) * q @ each @ q


def mesh_sum(x, q, box, alpha, grid, order):
    """Smooth PME with a full complex transform and SciPy's B-splines."""
    inverse, sizes = np.linalg.inv(box), np.array(grid)
    spline = BSpline.basis_element(np.arange(order + 1))
    scaled = x @ inverse * sizes
    points = np.floor(scaled).astype(int)[:, :, None] - np.arange(order)
    w, dw = (spline(scaled[:, :, None] - points, nu) for nu in (0, 1))
    i, j, k = (points % sizes[:, None]).transpose(1, 0, 2)
    index = (i[:, :, None, None] * grid[1] + j[:, None, :, None]) * grid[2] + k[:, None, None, :]
    shares = np.einsum("n,ni,nj,nk->nijk", q, *w.transpose(1, 0, 2))
    density = np.bincount(index.ravel(), shares.ravel(), sizes.prod()).reshape(grid)

    m = np.stack(np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in grid), indexing="ij"), axis=-1)
    squares = ((m @ inverse.T) ** 2).sum(axis=-1)
    squares[0, 0, 0] = np.inf
    influence = np.exp(-((np.pi / alpha) ** 2) * squares) / (np.pi * squares)
    for axis, n in enumerate(grid):
        moduli = abs(np.fft.fft(spline(np.arange(order)), n)) ** 2
        if order % 2 and n % 2 == 0:
            moduli[n // 2] = moduli[n // 2 - 1]
        influence /= moduli.reshape([-1 if a == axis else 1 for a in range(3)])
    mesh = np.fft.ifftn(np.fft.fftn(density) * influence, norm="forward").real
    near = mesh.ravel()[index] / abs(np.linalg.det(box))

    def read(axis):
        return np.einsum(
            "nijk,ni,nj,nk->n", near, *((dw if a == axis else w)[:, a] for a in range(3))
        )

    gradient = np.stack([read(axis) for axis in range(3)], axis=1) * sizes @ inverse.T
    potential = read(None)
    return Sum(q @ potential / 2, -q[:, None] * gradient, potential)


def _sites(random, count, box):
    side = int(np.ceil(count ** (1 / 3) - 1e-9))
    cells = random.permutation(np.indices([side] * 3).reshape(3, -1).T)[:count]
    return (cells + random.uniform(0.3, 0.7, (count, 3))) / max(side, 1) @ box


def ions(count, box=TRICLINIC, seed=0):
    """Charges that keep apart and are not neutral, in numbers that float32 holds exactly."""
    random = np.random.default_rng(seed)
    x, q = _sites(random, count, box), random.uniform(-1, 1, count)
    return x.astype(np.float32).astype(float), q.astype(np.float32).astype(float)


def water(molecules, box, seed=0):
    """Whole SPC/E molecules, turned at random: positions, charges and exclusions."""
    random = np.random.default_rng(seed)
    turns = Rotation.from_quat(random.normal(size=(molecules, 4))).as_matrix()
    shape = np.array([[0, 0, 0], [0.081649, 0.057736, 0], [-0.081649, 0.057736, 0]])
    x = (_sites(random, molecules, box)[:, None] + shape @ turns).reshape(-1, 3)
    exclusions = 3 * np.arange(molecules)[:, None, None] + [[0, 1], [0, 2], [1, 2]]
    return x, np.tile([-0.8476, 0.4238, 0.4238], molecules), exclusions.reshape(-1, 2)


def rms_error(found, expected):
    return np.linalg.norm(np.array(found) - expected) / np.linalg.norm(expected)


def worst_error(found, expected):
    """The error of the worst entry, relative to the RMS entry."""
    return np.abs(np.array(found) - expected).max() / np.sqrt(np.mean(np.square(expected)))


def slope(function, at, direction, step=1e-5):
    return (function(at + step * direction) - function(at - step * direction)) / (2 * step)


def strain_virial(energy, x, box):
    """Minus the derivative of energy(x, box) by strain."""
    strains = np.eye(9).reshape(9, 3, 3)
    slopes = [slope(lambda d: energy(x @ d, box @ d), np.eye(3), e) for e in strains]
    return -np.reshape(slopes, (3, 3))

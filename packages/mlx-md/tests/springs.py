"""A force from outside the package, on its public names alone, and a gas for it to act on."""

import functools
from dataclasses import dataclass

import mlx.core as mx
import numpy as np

import mlx_md
from mlx_md.system import MixedLennardJones, Nonbonded

ATOMS, EDGE, MASS = 16, 3.0, 20.0
KT = 0.00831446261815324 * 300


@functools.cache
def ideal_gas(*forces):
    """Atoms that feel nothing but `forces`: a system, positions and velocities."""
    nothing, no_pairs = np.zeros(ATOMS), np.empty((0, 2), int)
    nonbonded = Nonbonded(
        nothing, MixedLennardJones(nothing, nothing), no_pairs, 0.6, alpha=3.0, grid=(8, 8, 8)
    )
    system = mlx_md.System(
        np.full(ATOMS, MASS), [EDGE] * 3, nonbonded, no_pairs, [], range(ATOMS), True, forces=forces
    )
    random = np.random.default_rng(0)
    velocities = random.normal(0, np.sqrt(KT / MASS), (ATOMS, 3))
    return system, random.random((ATOMS, 3)) * EDGE, velocities - velocities.mean(axis=0)


def outer_sum(left, right):
    return (left[:, :, None] * right[:, None, :]).sum(axis=0)


@dataclass(frozen=True)
class Springs:
    """k (r - length)^2 / 2 between each atom of the first half and its partner in the second."""

    k: float = 50.0
    length: float = 1.0

    def build(self, setup):
        return SpringForce({"k": self.k, "length": self.length})


class SpringForce(mlx_md.Force):
    name, conserves_momentum = "springs", True

    def __init__(self, parameters):
        self.parameters = parameters

    def evaluate(self, at, wanted):
        first, second = mx.split(at.positions, 2)
        d, k = first - second, at.parameters["k"]
        r = mx.sqrt((d * d).sum(axis=1))
        stretch = r - at.parameters["length"]
        pull = -(k * stretch / r)[:, None] * d
        derivatives = {"k": (stretch**2).sum() / 2, "length": -k * stretch.sum()}
        forces, virial = mx.concatenate([pull, -pull]), outer_sum(d, pull)
        return mlx_md.Contribution(forces, k * stretch**2 / 2, virial, derivatives)


@dataclass(frozen=True)
class Trap:
    """k |x - x0|^2 / 2 for each atom, from where it starts. It is not periodic."""

    k: float = 20.0

    def build(self, setup):
        return TrapForce({"k": self.k, "centers": setup.positions})


class TrapForce(mlx_md.Force):
    name = "trap"

    def __init__(self, parameters):
        self.parameters = parameters

    def evaluate(self, at, wanted):
        d = at.positions - at.parameters["centers"]
        forces = -at.parameters["k"] * d
        energies = -forces * d / 2
        return mlx_md.Contribution(forces, energies, outer_sum(at.positions, forces))


def soft_spheres(positions, box, neighbors, height):
    """An energy for a `CustomForce` with a cutoff of 1 nm."""
    return height * (mx.maximum(1 - neighbors.distances(positions, box), 0) ** 2).sum() / 2


def well(positions, box, depth, center):
    return depth * ((positions - center) ** 2).sum()

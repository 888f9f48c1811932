"""Building schedules, and comparing them with float64 brute force."""

import mlx.core as mx
import numpy as np

from brute_force import codes, half_pairs
from mlx_neighbor import Exclusions, PairKernel, ScheduleBuilder

# E = w w (1 - r^2)^2 + (a + a) (b b) r^2, for a cutoff of one.
SOFT_SOURCE = """
FN vfloat pair(vfloat r2, Left i, Right j, const DEVICE float* table, LOCAL vfloat* energy) {
  const vfloat gap = 1.f - r2, spring = (i.a + j.a) * i.b * j.b;
  energy[0] = i.w * j.w * gap * gap, energy[1] = spring * r2;
  return 4.f * i.w * j.w * gap - 2.f * spring;
}"""
SOFT = PairKernel(SOFT_SOURCE)


def f32(values):
    return mx.array(np.asarray(values, np.float32))


def build(positions, box, skin, exclusions=None, weights=None):
    n = len(positions)
    builder = ScheduleBuilder(n, box, 1.0, skin, Exclusions(n, exclusions))
    arguments = f32(positions), f32(np.ones(n) if weights is None else weights), f32(box)
    needed = builder.build(*arguments)[0].needed.item()
    return builder.with_room_for(needed).build(*arguments)


def assert_complete(schedule, positions, box, reach, exclusions=()):
    listed = codes(*schedule.listed_pairs())
    assert len(np.unique(listed)) == len(listed), "a pair is listed twice"
    wanted = codes(*half_pairs(positions, box, reach, exclusions)[:3])
    assert np.isin(wanted, listed).all(), "a pair is missing"
    banned = np.setdiff1d(codes(*half_pairs(positions, box, reach)[:3]), wanted)
    assert not np.isin(banned, listed).any(), "an excluded pair is listed"


def soft_sums(schedule, rows, parameters, kernel=SOFT):
    sums = kernel(schedule, rows, schedule.to_slots(f32(parameters)), energy=True)
    forces = np.array(schedule.to_atoms(sums.forces, len(parameters)))[:, :3]
    return forces, np.array(sums.energies, np.float64).sum(0), np.array(sums.skin_used).max(0)


def soft_reference(positions, box, weights, parameters, exclusions=()):
    i, j, _, d = half_pairs(positions, box, 1.0, exclusions)
    r2 = (d * d).sum(1)
    a, b = parameters.T
    spring, product = (a[i] + a[j]) * b[i] * b[j], weights[i] * weights[j]
    f = 4 * product * (1 - r2) - 2 * spring
    forces = np.zeros_like(positions)
    np.add.at(forces, j, f[:, None] * d)
    np.add.at(forces, i, -f[:, None] * d)
    return forces, [product @ (1 - r2) ** 2, spring @ r2, 0, f @ r2]

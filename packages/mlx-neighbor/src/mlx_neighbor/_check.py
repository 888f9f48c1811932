"""Compares every kernel with the plain-MLX route, and decides which of the two a device uses."""

from collections.abc import Callable, Mapping
from typing import Literal

import mlx.core as mx
import numpy as np

from . import _simt
from ._builder import ScheduleBuilder
from ._exclusions import Exclusions
from ._grid import bin_atoms, list_runs
from ._lattice import Floats
from ._pair_kernel import PairKernel
from ._pairs import Pairs
from ._search import kernel_search, plain_search
from ._structure import excluded_images, structure_of
from ._transfer import download, upload

Comparison = Mapping[str, tuple[float, float]]

ATOMS = 300
BOX = np.array([[2.5, 0, 0], [0.75, 3.25, 0], [-0.5, 1, 4.5]])

# E = w w (a + a) (1 - r^2)^2, which is smooth at the cutoff of one.
_SOFT = PairKernel("""
FN vfloat pair(vfloat r2, Left i, Right j, const DEVICE float* table, LOCAL vfloat* energy) {
  const vfloat gap = 1.f - r2, strength = i.w * j.w * (i.a + j.a);
  energy[0] = strength * gap * gap;
  return 4.f * strength * gap;
}""")


def self_check() -> Comparison:
    """Runs every kernel on the default device: for each result, its error and the limit."""
    return {**_compare_search(), **_compare_schedule()}


def route() -> Literal["kernels", "plain"]:
    """Whether all kernels work on the default device. The first call checks, and warns if not."""
    return "kernels" if SEARCH.use_kernels() and SCHEDULE.use_kernels() else "plain"


def _case() -> tuple[np.random.Generator, Floats, Exclusions]:
    """Coordinates are multiples of 1/64, so that no distance is within rounding of a cutoff."""
    rng = np.random.default_rng(0)
    positions = np.rint(rng.uniform(-1, 2, (ATOMS, 3)) @ BOX * 64) / 64
    positions[1::2] = positions[::2] + np.array([0.25, 0.125, 0])
    return rng, positions, Exclusions(ATOMS, np.arange(ATOMS).reshape(-1, 2))


def _pairs(
    search: Callable[..., Pairs],
    positions: Floats,
    box: Floats,
    reach: float,
    half: bool,
    exclusions: Exclusions,
) -> np.ndarray:
    """Sorted rows of i, j and shifts."""
    structure = structure_of(positions, box, True, None, reach)
    bins = bin_atoms(structure, reach)
    runs = list_runs(structure, bins, reach)
    with mx.stream(mx.cpu if search is plain_search else mx.default_device()):
        pairs = search(bins, runs, reach, half, excluded_images(structure, exclusions))
        rows = np.column_stack([download(column) for column in pairs])
    return np.asarray(rows[np.lexsort(rows.T)])


def _compare_search() -> Comparison:
    _, positions, exclusions = _case()
    results = {}
    for name, half in ("half list", True), ("full list", False):
        found, wanted = (
            _pairs(search, positions, BOX, 1.0001, half, exclusions)
            for search in (kernel_search, plain_search)
        )
        wrong = (found != wanted).any(axis=1).mean() if found.shape == wanted.shape else 1
        results[name] = (float(wrong), 0.0)
    return results


def _compare_schedule() -> Comparison:
    rng, positions, exclusions = _case()
    weights, parameters = rng.normal(size=ATOMS), rng.random((ATOMS, 2))
    moved, box = (positions + rng.uniform(-0.03, 0.03, (ATOMS, 3))) * 0.99, BOX * 0.99
    x0, box0, x1, box1, w, p = upload(positions, BOX, moved, box, weights, parameters)
    builder = ScheduleBuilder(ATOMS, BOX, 1.0, 0.25, exclusions).with_room_for(20_000)
    built, rows = builder.build(x0, w, box0)
    changed = built.in_box(box1)
    packed = changed.pack(x1, w)
    pruned = changed.pruned(packed, 0.05)

    results = {}
    for name, schedule, at, x, cell in (
        ("built", built, rows, positions, BOX),
        ("moved and pruned", pruned, packed, moved, box),
    ):
        sums = _SOFT(schedule, at, schedule.to_slots(p), energy=True)
        pairs = _pairs(plain_search, x, cell, 1.0, True, exclusions)
        i, j = pairs[:, :2].T
        d = x[j] - x[i] + pairs[:, 2:] @ cell
        gap = 1 - (d * d).sum(axis=1)
        strength = weights[i] * weights[j] * (parameters[i, 0] + parameters[j, 0])
        forces = np.zeros((ATOMS, 3))
        np.add.at(forces, j, (4 * strength * gap)[:, None] * d)
        np.add.at(forces, i, (-4 * strength * gap)[:, None] * d)
        terms = np.stack([strength * gap * gap, 4 * strength * gap * (1 - gap)])
        found = download(schedule.to_atoms(sums.forces, ATOMS))[:, :3]
        totals = download(sums.energies).sum(axis=0, dtype=np.float64)[::3]
        off = np.abs(totals - terms.sum(axis=1)) / np.abs(terms).sum(axis=1)
        results[f"forces of a {name} schedule"] = (_simt.disagreement(found, forces), 1e-4)
        results[f"energy of a {name} schedule"] = (float(off.max()), 1e-5)
    return results


# Apart, so that someone who only wants pairs compiles one kernel.
SEARCH = _simt.Route("mlx-neighbor", _compare_search)
SCHEDULE = _simt.Route("mlx-neighbor", _compare_schedule)

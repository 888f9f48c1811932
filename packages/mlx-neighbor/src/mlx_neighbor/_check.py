"""Compares every kernel with the plain-MLX route, and decides which of the two a device uses."""

import itertools
from collections.abc import Mapping
from typing import Literal

import mlx.core as mx
import numpy as np

from . import _simt
from ._builder import (
    _PLACE,
    _SCAN,
    FEW_EXCLUSIONS,
    ScheduleBuilder,
    _search_kernels,
    _Space,
    with_mode_cache,
)
from ._check_general import ALL_PAIRS, LISTED, compare_all_pairs, compare_listed
from ._check_regions import compare_region
from ._check_search import compare_search
from ._exclusions import Exclusions
from ._lattice import Floats
from ._pair_sums import PairVariants
from ._running_sums import RUNNING_SUMS
from ._schedule import _CHANGE_BOX, _PACK, _PACK_VALUES, _PRUNE, Schedule
from ._transfer import download, upload

Comparison = Mapping[str, tuple[float, float]]

ATOMS = 300
BOX = np.array([[2.5, 0, 0], [0.75, 3.25, 0], [-0.5, 1, 4.5]])

# E = w w (a + a) (1 - r^2)^2, which is smooth at the cutoff of one.
_SOURCE = """
FN vfloat pair(vfloat r2, Left i, Right j, const DEVICE float* table, LOCAL vfloat* energy) {
  const vfloat gap = 1.f - r2, strength = i.w * j.w * (i.a + j.a);
  energy[0] = strength * gap * gap;
  return 4.f * strength * gap;
}"""
_SOFT, _SOFT_IN_PLACE = PairVariants(_SOURCE), PairVariants(_SOURCE, compact=False)


def self_check() -> Comparison:
    """Compare every kernel with plain MLX on a small case, on the default device.

    Returns:
        For each result by name, its relative error and the largest that is allowed.
    """
    narrow = {**_compare_schedule(every_variant=True), **_compare_virial()}
    return {**_compare_search(), **narrow, **compare_listed(), **compare_all_pairs()}


def route(
    *, search: bool = True, general: bool = False, all_pairs: bool = False
) -> Literal["kernels", "plain"]:
    """Whether the kernels work on the default device. The first call checks, and warns if not.

    Args:
        search: Whether to check the searches for pairs, which a schedule does not need.
        general: Also check `GeneralPairKernel` over a schedule, as its first use would.
        all_pairs: Also check the kernel for `AllPairs`, as its first use would.

    Returns:
        "kernels", or "plain" if a search falls back on plain MLX or a schedule is refused.
    """
    routes = [SEARCH] * search + [SCHEDULE] + [LISTED] * general + [ALL_PAIRS] * all_pairs
    return "kernels" if all(each.use_kernels() for each in routes) else "plain"


def _case() -> tuple[np.random.Generator, Floats, Exclusions]:
    """Coordinates are multiples of 1/64, so that no distance is within rounding of a cutoff."""
    rng = np.random.default_rng(0)
    positions = np.rint(rng.uniform(-1, 2, (ATOMS, 3)) @ BOX * 64) / 64
    positions[1::2] = positions[::2] + np.array([0.25, 0.125, 0])
    near, far = np.arange(ATOMS).reshape(-1, 2), np.arange(ATOMS).reshape(2, -1).T
    return rng, positions, Exclusions(ATOMS, np.vstack([near, far[::8]]))


def _compare_search() -> Comparison:
    _, positions, exclusions = _case()
    return compare_search(positions, BOX, exclusions)


def _compare_schedule(every_variant: bool = False) -> Comparison:
    _simt.build_together(
        *_search_kernels(FEW_EXCLUSIONS, _Space(REGION=False, OPEN=False)),
        *(_SCAN, RUNNING_SUMS, _PLACE, _PACK, _PACK_VALUES, _PRUNE, _CHANGE_BOX),
        *(_SOFT.kernel(energy, virial=False) for energy in (False, True)),
    )
    rng, positions, exclusions = _case()
    weights, parameters = rng.normal(size=ATOMS), rng.random((ATOMS, 2))
    moved, box = (positions + rng.uniform(-0.03, 0.03, (ATOMS, 3))) * 0.99, BOX * 0.99
    coarse = np.rint(moved * 8) / 8
    x0, box0, x1, low, box1, w, p = upload(
        positions, BOX, coarse, moved - coarse, box, weights, parameters
    )

    def builder(exclusions: Exclusions) -> ScheduleBuilder:
        return ScheduleBuilder(ATOMS, BOX, 1.0, 0.25, exclusions).with_room_for(20_000)

    built, rows = builder(exclusions).build(x0, w, box0)
    searched_twice = with_mode_cache(builder(exclusions), 1, 1).build(x0, w, box0)
    changed = built.in_box(box1)
    packed = changed.pack(x1, w, low)
    pruned = changed.pruned(packed, 0.05)
    cases = [
        ("built", built, rows, positions, BOX, exclusions),
        ("twice searched", *searched_twice, positions, BOX, exclusions),
        ("moved and pruned", pruned, packed, moved, box, exclusions),
    ]
    # The search for many exclusions differs only in its scratch, which only a GPU can run out of.
    if every_variant or _simt.backend() != "host":
        hub = Exclusions(ATOMS, [(0, k) for k in range(FEW_EXCLUSIONS + 9)])
        cases.append(("much excluding", *builder(hub).build(x1, w, box1, low), moved, box, hub))
    kernels = [_SOFT, _SOFT_IN_PLACE] if every_variant else [_SOFT]

    results = {}
    for name, schedule, at, x, cell, excluded in cases:
        forces, terms, _ = _soft_sums(x, cell, excluded, weights, parameters)
        errors = np.zeros(2)
        for kernel, energy in itertools.product(kernels, (False, True)):
            sums = kernel(schedule, at, schedule.pack_values(p), energy=energy)
            found = _by_atom(schedule, sums.forces)
            errors[0] = max(errors[0], _simt.disagreement(found, forces))
            if sums.energies is not None:
                totals = download(sums.energies).sum(axis=0, dtype=np.float64)[::3]
                off = np.abs(totals - terms.sum(axis=1)) / np.abs(terms).sum(axis=1)
                errors[1] = np.maximum(errors[1], off.max())
        results[f"forces of a {name} schedule"] = (float(errors[0]), 1e-4)
        results[f"energy of a {name} schedule"] = (float(errors[1]), 1e-5)

    if every_variant:
        results |= {**compare_region(False), **compare_region(True)}

    # Without their corrections, atoms have moved by more than the inner list's skin allows.
    expired = _SOFT(pruned, pruned.pack(x1, w), pruned.pack_values(p))
    furthest = np.linalg.norm(moved - coarse, axis=1).max() / (0.05 / 2)
    error = abs(download(expired.skin_used)[:, 1].max() / furthest - 1)
    refused = np.isnan(download(expired.forces)).any()
    return results | {"expiry of a schedule": (float(error) if refused else 1.0, 1e-3)}


def _compare_virial() -> Comparison:
    rng, positions, exclusions = _case()
    weights, parameters = rng.normal(size=ATOMS), rng.random((ATOMS, 2))
    x, w, box, p = upload(positions, weights, BOX, parameters)
    builder = ScheduleBuilder(ATOMS, BOX, 1.0, 0.25, exclusions).with_room_for(20_000)
    schedule, rows = builder.build(x, w, box)
    sums = _SOFT(schedule, rows, schedule.pack_values(p), energy=True, virial=True)
    forces, _, virial = _soft_sums(positions, BOX, exclusions, weights, parameters)
    found = _by_atom(schedule, sums.forces)
    return {
        "virial": (_simt.disagreement(download(sums.virial), virial), 1e-4),
        "forces beside the virial": (_simt.disagreement(found, forces), 1e-4),
    }


def _soft_sums(
    positions: Floats, box: Floats, exclusions: Exclusions, weights: Floats, parameters: Floats
) -> tuple[Floats, Floats, Floats]:
    """In float64: the (atoms, 3) forces, the energy and r . f of each pair, and the virial."""
    meets = np.triu(np.ones((ATOMS, ATOMS), bool), 1)
    meets[tuple(np.sort(exclusions.pairs).T)] = False
    i, j = meets.nonzero()
    fractions = (positions[j] - positions[i]) @ np.linalg.inv(box)
    d = (fractions - np.rint(fractions)) @ box  # the box is over twice as wide as the cutoff
    within = (d * d).sum(axis=1) < 1
    i, j, d = i[within], j[within], d[within]
    gap = 1 - (d * d).sum(axis=1)
    strength = weights[i] * weights[j] * (parameters[i, 0] + parameters[j, 0])
    forces, on_j = np.zeros((ATOMS, 3)), (4 * strength * gap)[:, None] * d
    np.add.at(forces, j, on_j)
    np.add.at(forces, i, -on_j)
    return forces, np.stack([strength * gap * gap, 4 * strength * gap * (1 - gap)]), d.T @ on_j


# Apart, so that someone who only wants pairs compiles no others.
SEARCH = _simt.Route("mlx-neighbor", _compare_search)
SCHEDULE = _simt.Route("mlx-neighbor", _compare_schedule)
VIRIAL = _simt.Route("mlx-neighbor", _compare_virial)


def _by_atom(schedule: Schedule, forces: mx.array) -> np.ndarray:
    """In NumPy, as MLX takes seconds to compile a gather for CUDA."""
    slots = download(schedule.places)[:ATOMS, 0]
    found: np.ndarray = download(forces).take(slots.astype(int), axis=0, mode="clip")
    return found[:, :3]

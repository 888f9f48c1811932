"""Compares the kernels of a general pair function with float64 sums over every pair."""

from collections.abc import Mapping

import numpy as np

from . import _simt
from ._all_pairs import AllPairs
from ._builder import ScheduleBuilder
from ._exclusions import Exclusions
from ._general_sums import GeneralSums, GeneralVariants
from ._lattice import Floats
from ._schedule import Schedule
from ._transfer import download, upload

Comparison = Mapping[str, tuple[float, float]]

ATOMS = 150
BOX = np.array([[2.5, 0, 0], [0.75, 2.75, 0], [-0.5, 1, 2.5]])
EXCLUDED = np.arange(ATOMS).reshape(2, -1).T

# E = w w (1 - r^2)^2, which is smooth at the cutoff of one, and three times that if excluded.
# Each atom also sums the other's second value times 1 - r^2, and the same times its own first.
SOURCE = """
FN void atom_values(Atom atom, Inputs in, LOCAL vfloat* values) {
  values[0] = atom.row.w, values[1] = gather(in.second, atom.index);
}
FN vfloat pair_terms(vfloat r2, vbool excluded, const LOCAL float* i, const LOCAL vfloat* j,
                     Inputs in, LOCAL Terms& out) {
  const vfloat gap = 1.f - r2, strength = i[0] * j[0] * where(excluded, vfloat(3.f), vfloat(1.f));
  out.i[0] = j[1] * gap, out.j[0] = i[1] * gap;
  out.i[1] = i[0] * out.i[0], out.j[1] = j[0] * out.j[0];
  out.totals[0] = strength * gap * gap;
  return 4.f * strength * gap;
}
FN void own_terms(Atom atom, Inputs in, LOCAL OwnTerms& out) {
  out.force.y = out.sums[0] = out.totals[0] = atom.row.w;
}"""
SOFT = GeneralVariants(
    SOURCE, 2, sums=2, totals=1, own_terms=True, with_excluded=True, unroll=False
)


def require_kernels(pairs: Schedule | AllPairs) -> None:
    if not (ALL_PAIRS if isinstance(pairs, AllPairs) else LISTED).use_kernels():
        raise RuntimeError("the general pair kernel is wrong on this device: use padded")


def expected_sums(
    positions: Floats, box: Floats, weights: Floats, second: Floats, excluded: np.ndarray
) -> tuple[Floats, float, Floats]:
    """What `SOFT` should give: the (atoms, 5) forces and sums, the total and the virial."""
    d = positions[None] - positions[:, None]
    d -= np.rint(d @ np.linalg.inv(box)) @ box
    gap = np.maximum(1 - (d * d).sum(axis=2), 0) * (1 - np.eye(len(d)))
    strength = np.outer(weights, weights)
    strength[*excluded.T] *= 3
    strength[*excluded.T[::-1]] *= 3
    on_j = (4 * strength * gap)[..., None] * d
    forces = on_j.sum(axis=0) + np.outer(weights, [0, 1, 0])
    columns = np.column_stack([forces, gap @ second + weights, gap @ second * weights])
    total = (strength * gap * gap).sum() / 2 + weights.sum()
    return columns, total, np.einsum("ija,ijb->ab", d, on_j) / 2


def _case() -> tuple[Floats, Floats, Floats]:
    rng = np.random.default_rng(0)
    return rng.uniform(-1, 2, (ATOMS, 3)) @ BOX, rng.uniform(0.5, 1, ATOMS), rng.random(ATOMS)


def _errors(name: str, sums: GeneralSums, places: np.ndarray) -> Comparison:
    positions, weights, second = _case()
    columns, total, virial = expected_sums(positions, BOX, weights, second, EXCLUDED)
    found = np.hstack([download(plane) for plane in sums.columns])[places, :5]
    summed = download(sums.totals[0])[:, 0].sum(dtype=np.float64)
    return {
        f"forces and sums {name}": (_simt.disagreement(found, columns), 1e-4),
        f"total {name}": (_simt.disagreement(summed, np.array(total)), 1e-5),
        f"virial {name}": (_simt.disagreement(download(sums.virial), virial), 1e-4),
    }


def compare_listed() -> Comparison:
    x, w, second, box = upload(*_case(), BOX)
    builder = ScheduleBuilder(ATOMS, BOX, 1.0, 0.25, Exclusions(ATOMS, EXCLUDED))
    schedule, rows = builder.with_room_for(20_000).build(x, w, box)
    places = download(schedule.places)[:ATOMS, 0].astype(int)
    return _errors("over a schedule", SOFT(schedule, rows, {"second": second}, True), places)


def compare_all_pairs() -> Comparison:
    positions, weights, second = _case()
    exact = np.column_stack([positions, weights])
    coarse = np.column_stack([np.rint(positions * 8) / 8, weights])
    rows, corrections, values, box = upload(coarse, exact - coarse, second, BOX)
    pairs = AllPairs(ATOMS, EXCLUDED, cutoff=1.0)
    sums = SOFT(pairs, rows, {"second": values}, True, corrections, box)
    return _errors("over all pairs", sums, np.arange(ATOMS))


LISTED = _simt.Route("mlx-neighbor", compare_listed)
ALL_PAIRS = _simt.Route("mlx-neighbor", compare_all_pairs)

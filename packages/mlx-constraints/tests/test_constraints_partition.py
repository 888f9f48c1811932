"""The partition, and the contract of the clusters and the fragment."""

import numpy as np
import pytest

import constraint_cases as cases
import mlx_constraints
from mlx_constraints import Constraints, _simt

FUSED = """
#include "constraints"
template <int KIND> FN void run(const DEVICE float* parameters, int clusters, int first, vint lane,
    const DEVICE int* atoms, const DEVICE float* x, const DEVICE float* given, DEVICE float* out) {
  const int n = KIND == 0 ? 3 : KIND;
  const Cluster<KIND> c = load_cluster<KIND>(parameters, clusters, first, lane);
  const vbool real = load(atoms + first, lane) >= 0;
  vint atom[n];
  vvec3 r[n], d[n];
  for (int k = 0; k < n; k++) {
    atom[k] = max(load(atoms + k * clusters + first, lane), vint(0));
    r[k] = xyz(gather_rows(x, atom[k])) - xyz(gather_rows(x, atom[0]));
    d[k] = xyz(gather_rows(given, atom[k]));
  }
  const vbool met = constrain_displacements<KIND>(c, r, d, real, 1e-6f);
  if (!all(met)) return;
  for (int k = 0; k < n; k++) scatter_rows(out, atom[k], with_w(d[k], c.inverse_mass[k]), real);
}
KERNEL fused(Span first, vint lane, IN(int) kinds, IN(int) atoms, IN(float) parameters,
             IN(float) x, IN(float) given, OUT(float) out, int clusters) {
  if (kinds[first] == 0) run<0>(parameters, clusters, first, lane, atoms, x, given, out);
  else run<1>(parameters, clusters, first, lane, atoms, x, given, out);
}
"""


@pytest.mark.parametrize(
    ("molecule", "kind"),
    [
        (cases.water(), 0),
        (cases.water((1, 16, 2)), 0),
        (cases.water((16, 0, 0)), 3),
        *((cases.star(size), size) for size in range(1, 6)),
        (cases.clique(4, 5), 6),
        (cases.ring(), 6),
        (cases.alkane(2), 6),
    ],
)
def test_kinds(molecule, kind):
    constraints = molecule.constraints()
    assert set(constraints.partition.kinds) == {kind}
    assert set(constraints.partition.components) == {0}
    assert constraints.clusters.complete == (kind != 6)


def test_layout_of_the_clusters():
    case = cases.everything(copies=40)
    constraints = case.constraints()
    kinds, atoms, parameters, _ = constraints.clusters
    assert (kinds.dtype, atoms.dtype, parameters.dtype) == (np.int32, np.int32, np.float32)
    assert sorted(atoms[atoms >= 0]) == list(range(len(case.masses)))
    assert (np.diff(kinds) >= 0).all()
    assert (kinds.reshape(-1, 32) == kinds[::32, None]).all()
    assert np.isfinite(parameters).all()
    degrees = np.bincount(case.pairs.ravel())
    for kind in range(6):
        size = kind or 3
        own = atoms[:, (kinds == kind) & (atoms[0] >= 0)]
        assert (own[:size] >= 0).all()
        assert (own[size:] == -1).all()
        assert (np.diff(own[0]) > 0).all()
        if kind == 0:
            assert (case.masses[own[0]] == 16).all()
        elif kind > 1:
            assert (degrees[own[0]] == size - 1).all()


def test_repeated_and_immovable_constraints_are_not_counted():
    pairs = [(0, 1), (1, 0), (0, 1), (2, 3)]
    assert Constraints(pairs, [0.1, 0.1, np.float32(0.1), 5], [1, 1, 0, 0]).count == 1
    assert Constraints([], [], [1, 1]).count == 0


def test_fragment_in_another_kernel(tmp_path):
    assert mlx_constraints.FRAGMENT_VERSION == 1
    (tmp_path / "fused.h").write_text(FUSED)
    kernel = _simt.Kernel(tmp_path / "fused.h", fragments={"constraints": mlx_constraints.FRAGMENT})
    case = cases.mixture([cases.water(), cases.star(1)] * 37)
    kinds, atoms, parameters, _ = case.constraints().clusters
    step = case.thermal() * 0.002
    x, given = (_simt.to_device(np.pad(a, ((0, 0), (0, 1)))) for a in (case.positions, step))
    (out,) = kernel(
        len(kinds),
        kinds=_simt.to_device(kinds, np.int32),
        atoms=_simt.to_device(atoms, np.int32),
        parameters=_simt.to_device(parameters),
        x=x,
        given=given,
        out=x.shape,
        clusters=len(kinds),
    )
    expected = np.column_stack([case.exact_displacement(step), 1 / case.masses])
    np.testing.assert_allclose(out, expected, atol=3e-7)

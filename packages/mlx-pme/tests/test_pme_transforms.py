"""Every public function under every transform: right against float64 differences, or an error."""

import contextlib
import functools

import mlx.core as mx
import numpy as np
import pytest

import mlx_pme
import pme_reference as reference
from mlx_pme import PME, Ewald
from pme_arrays import array
from pme_reference import TRICLINIC, coulomb, ions

ALPHA, GRID, ORDER, KMAX, CUTOFF = 1.5, (9, 10, 8), 6, 3, 2.6
SOLVERS = {
    "PME": lambda: PME(ALPHA, GRID, CUTOFF, ORDER),
    "odd PME": lambda: PME(ALPHA, GRID[::-1], CUTOFF, ORDER),  # whose transform is complex
    "Ewald": lambda: Ewald(ALPHA, KMAX, CUTOFF),
}
RANDOM = np.random.default_rng(0)
X, Q = ions(5)
X[0] += TRICLINIC[0] - TRICLINIC[2]
Q[4] = 0  # its charge has a derivative all the same
EXCLUDED = [(1, 2)]
X[2] = X[1] + [0.25, 0.125, -0.25]
POINT = {"positions": X, "charges": Q, "box": TRICLINIC}
DIRECTIONS = {name: 0.3 * RANDOM.normal(size=value.shape) for name, value in POINT.items()}
WEIGHTS = RANDOM.normal(size=(5, 4))


def volume(box):
    return (box[:1] * mx.linalg.cross(box[1:2], box[2:])).sum()


def mesh(solver, x, q, box):
    return (solver.mesh(mx.concatenate([x, q[:, None]], axis=1), box) * array(WEIGHTS)).sum()


def field(method, name):
    def function(solver, *given):
        value = getattr(getattr(solver, method)(*given, virial=True), name)
        return sum(value.values()) if name == "terms" else value.sum()

    return function


FUNCTIONS = {
    "energy": lambda solver, *given: solver.energy(*given, exclusions=EXCLUDED),
    "potential": lambda solver, *given: (
        solver.potential(*given, exclusions=EXCLUDED) * array(WEIGHTS[:, 0])
    ).sum(),
    "reciprocal_energy": lambda solver, *given: solver.reciprocal_energy(*given),
    "constant_energy": lambda solver, x, q, box: solver.constant_energy(q, volume(box)),
    "mesh": mesh,
}
FIELDS = {
    f"{method}.{name}": field(method, name)
    for method in ("compute", "reciprocal")
    for name in ("energy", "forces", "potential", "virial", "terms")
}


def exact(solver, function, x, q, box):
    """The same truncated sum in float64."""
    if solver != "Ewald":
        waves = reference.mesh_sum(x, q, box, ALPHA, GRID[:: 1 if solver == "PME" else -1], ORDER)
    else:
        cube = reference.lattice(KMAX)
        waves = reference.wave_sum(x, q, box, ALPHA, cube[(cube**2).sum(axis=1) <= KMAX**2])
    constant = -ALPHA / np.sqrt(np.pi) * q @ q
    constant -= np.pi * q.sum() ** 2 / (2 * ALPHA**2 * np.linalg.det(box))
    if function == "energy":
        r = np.linalg.norm(x[1] - x[2])
        direct = reference.pair_sum(x, q, box, ALPHA, 4.0).energy
        return waves.energy + constant + direct - q[1] * q[2] / r
    if function == "potential":  # the energy is quadratic in the charges
        low, high = (exact(solver, "energy", x, q + s * WEIGHTS[:, 0], box) for s in (-1, 1))
        return (high - low) / 2
    rows = np.c_[waves.forces, q * waves.potential / 2]
    found = {"reciprocal_energy": waves.energy, "constant_energy": constant}
    return (found | {"mesh": (rows * WEIGHTS).sum()})[function]


def moved(names, step, convert):
    return [
        convert(value) + (step * convert(DIRECTIONS[name]) if name in names else 0)
        for name, value in POINT.items()
    ]


@functools.cache
def differences(solver, function, names, at):
    """The value, and the first and second derivatives along the direction."""
    low, middle, high = (
        exact(solver, function, *moved(names, at + step, np.asarray)) for step in (-1e-4, 0, 1e-4)
    )
    return middle, (high - low) / 2e-4, (high - 2 * middle + low) / 1e-8


def jvp(function):
    return lambda t: mx.jvp(function, [t], [mx.ones_like(t)])[1][0]


def each(function):
    return lambda steps: mx.stack([function(t) for t in steps])


def grad_of_vmap(function):
    return mx.grad(lambda steps: mx.vmap(function)(steps).sum())


# For each, the order of the derivative, and a function of several steps.
TRANSFORMS = {
    "grad": (1, lambda f: each(mx.grad(f))),
    "jvp": (1, lambda f: each(jvp(f))),
    "grad of grad": (2, lambda f: each(mx.grad(mx.grad(f)))),
    "jvp of grad": (2, lambda f: each(jvp(mx.grad(f)))),
    "grad of jvp": (2, lambda f: each(mx.grad(jvp(f)))),
    "vmap": (0, mx.vmap),
    "vmap of grad": (1, lambda f: mx.vmap(mx.grad(f))),
    "grad of vmap": (1, grad_of_vmap),
    "vmap of jvp": (1, lambda f: mx.vmap(jvp(f))),
    "vmap of grad of grad": (2, lambda f: mx.vmap(mx.grad(mx.grad(f)))),
    "grad of vmap of grad": (2, lambda f: grad_of_vmap(mx.grad(f))),
}
STEPS = (0.0, 0.125)
BY = [("positions",), ("charges",), ("box",), tuple(POINT)]


def raises(solver, function, transform, vmappable=False):
    """The table in the README. All other entries are right."""
    if function in FIELDS:
        return True
    if (solver, function) == ("PME", "mesh"):
        return transform != "vmap" or not vmappable
    return False


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("solver", "function", "vmappable"),
    [
        *(
            (solver, function, False)
            for solver in ("PME", "Ewald")
            for function in FUNCTIONS | FIELDS
        ),
        ("odd PME", "reciprocal_energy", False),
        *(("PME", function, True) for function in ("mesh", "reciprocal.forces")),
    ],
)
def test_the_table(solver, function, vmappable, transform):
    order, transformed = TRANSFORMS[transform]
    call = functools.partial((FUNCTIONS | FIELDS)[function], SOLVERS[solver]())
    for names in BY:

        def run(names=names):
            with mlx_pme.vmappable() if vmappable else contextlib.nullcontext():
                return transformed(lambda t: call(*moved(names, t, array)))(mx.array(STEPS))

        if raises(solver, function, transform, vmappable):
            with pytest.raises(ValueError, match=r"differentiated|CustomKernel|compile or vmap"):
                run()
        else:
            expected = [differences(solver, function, names, at)[order] for at in STEPS]
            assert run().tolist() == pytest.approx(expected, rel=2e-4, abs=2e-5), names


@pytest.mark.parametrize("method", [PME, Ewald])
@pytest.mark.parametrize("outer", [mx.grad, jvp])
@pytest.mark.parametrize("lists", ["its own", "given"])
def test_training_on_forces_over_several_structures(method, outer, lists):
    """A model's charges depend on a weight and on the positions, and each cell is another."""
    solver = method.from_tolerance(TRICLINIC, 1.0, 1e-5)
    structures = [
        (*ions(count, box, count), box)
        for count, box in [(3, TRICLINIC), (8, 1.5 * TRICLINIC), (5, np.diag([2.0, 2.5, 2.25]))]
    ]

    def loss(weight):
        total = 0
        for x, q, box in structures:
            pairs = np.triu_indices(len(x), 1) if lists == "given" else None

            def energy(x, q=q, box=box, pairs=pairs):
                return solver.energy(x, array(q) + weight * mx.sin(x[:, 0]), box, pairs)

            total += mx.square(mx.grad(energy)(array(x))).sum()
            solver.compute(array(x), weight * array(q), box)  # as a report would, in between
        return total

    def exact_loss(weight):
        total = 0
        for x, q, box in structures:
            found = coulomb(x, q + weight * np.sin(x[:, 0]), box)
            found.forces[:, 0] -= found.potential * weight * np.cos(x[:, 0])
            total += np.square(found.forces).sum()
        return total

    expected = reference.slope(exact_loss, 0.5, 1)
    assert outer(loss)(mx.array(0.5)).item() == pytest.approx(expected, rel=2e-4)


def test_traced_numbers_in_a_list_keep_their_derivative():
    pme = PME.from_tolerance([2, 2, 2], 1.0, 1e-5)

    def energy(side, charge):
        return pme.energy([[0, 0, 0], [side / 2] * 3], [charge, -charge], [side, side, side])

    by_side, by_charge = mx.grad(energy, argnums=(0, 1))(mx.array(2.0), mx.array(1.0))
    madelung = -1.762674773 / 3**0.5
    assert [by_side.item(), by_charge.item()] == pytest.approx([-madelung / 2, 2 * madelung], 1e-4)


def test_a_result_of_constants_may_be_used_under_grad():
    pme = SOLVERS["PME"]()
    expected = pme.compute(X, Q, TRICLINIC).energy.item()

    def scaled(weight):
        result = pme.compute(array(X), mx.stop_gradient(weight * array(Q)), TRICLINIC)
        return weight * (result.energy + sum(result.terms.values()))

    assert mx.grad(scaled)(mx.array(1.0)).item() == pytest.approx(2 * expected, rel=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("count", [3, ORDER])
@pytest.mark.parametrize("axes", [(-1, None, None), (None, -1, None), (None, None, -1), (1, 1, 1)])
def test_vmap_over_any_axis_of_arrays_whose_sizes_coincide(solver, count, axes):
    """With as many copies as atoms, a misplaced axis would raise no error."""
    energy = SOLVERS[solver]().reciprocal_energy
    copies = [(*ions(count, seed=k), TRICLINIC + 0.02 * k) for k in range(count)]
    columns = [[array(v) for v in column] for column in zip(*copies, strict=True)]
    given = [c[0] if a is None else mx.stack(c, a) for c, a in zip(columns, axes, strict=True)]

    def slopes(function):
        return lambda *x: mx.concatenate([g.flatten() for g in mx.grad(function, (0, 1, 2))(*x)])

    for function in energy, slopes(energy), slopes(lambda *x: mx.square(slopes(energy)(*x)).sum()):
        expected = [
            function(*(c[0 if a is None else k] for c, a in zip(columns, axes, strict=True)))
            for k in range(count)
        ]
        assert reference.worst_error(mx.vmap(function, axes)(*given), np.array(expected)) < 1e-4


def test_a_hessian_by_vmap_over_directions():
    pme, directions = SOLVERS["PME"](), array(np.eye(15).reshape(15, 5, 3))
    slope = mx.grad(lambda x: pme.energy(x, Q, TRICLINIC, exclusions=EXCLUDED))
    d = DIRECTIONS["positions"].ravel()
    for transform in mx.jvp, mx.vjp:
        rows = mx.vmap(lambda v, t=transform: t(slope, [array(X)], [v])[1][0])(directions)
        expected = differences("PME", "energy", ("positions",), 0.0)[2]
        assert d @ np.array(rows).reshape(15, 15) @ d == pytest.approx(expected, rel=2e-4)

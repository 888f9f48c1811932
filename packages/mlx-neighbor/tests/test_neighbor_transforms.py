"""Each public function under each of MLX's transforms, as in the README's table."""

import subprocess
import sys

import mlx.core as mx
import numpy as np
import pytest

import mlx_neighbor
from awkward_cells import brute_force
from mlx_neighbor import (
    NeighborList,
    ScheduleBuilder,
    find_nearest,
    find_padded,
    find_pairs,
    find_triplets,
)
from schedule_cases import SOFT, f32, soft_reference

RNG = np.random.default_rng(0)
BOX = np.array([[2.25, 0, 0], [0.5, 2.5, 0], [-0.25, 0.5, 2.25]])
GIVEN = {"positions": RNG.random((16, 3)) @ BOX, "box": BOX}
ALONG = {name: RNG.normal(size=value.shape) for name, value in GIVEN.items()}


def updated(x, box):
    neighbors = NeighborList(1.0, 0.3).build(x + 0.01, box)
    assert not neighbors.update(x, box)
    return neighbors


SEARCHES = {
    "find_pairs": lambda x, box: find_pairs(x, 1.0, box),
    "find_nearest": lambda x, box: find_nearest(x, 16, 1.0, box),
    "find_padded": lambda x, box: find_padded(x, 1.0, box),
    "with a capacity": lambda x, box: find_padded(x, 1.0, box, capacity=128),
    "pairs": lambda x, box: updated(x, box).pairs,
    "padded": lambda x, box: updated(x, box).padded,
    "tiles": lambda x, box: updated(x, box).tiles,
}


def energy(listed, x, box, stiffness=1.0):
    r, d = listed.distances(x, box), listed.vectors(x, box)
    return (mx.maximum(1 - r**2, 0) ** 4 * (stiffness + d[..., 0] ** 2)).sum()


def exact_energy(positions, box, stiffness=1.0):
    table = np.array(list(brute_force(positions, 1.0, box, [True] * 3, 1)))
    d = positions[table[:, 1]] - positions[table[:, 0]] + table[:, 2:] @ box
    return ((1 - (d * d).sum(axis=1)) ** 4 * (stiffness + d[:, 0] ** 2)).sum()


def moved(name, distance):
    return GIVEN | {name: GIVEN[name] + distance * ALONG[name]}


def slope(function, h=1e-4):
    return (function(h) - function(-h)) / (2 * h)


# Each gives a derivative of f at x along v, and its order.
DERIVATIVES = {
    "grad": (lambda f, x, v: (mx.grad(f)(x) * v).sum(), 1),
    "jvp": (lambda f, x, v: mx.jvp(f, [x], [v])[1][0], 1),
    "nested grad": (lambda f, x, v: (mx.grad(lambda y: (mx.grad(f)(y) * v).sum())(x) * v).sum(), 2),
}


@pytest.mark.parametrize("name", GIVEN)
@pytest.mark.parametrize("transform", DERIVATIVES)
@pytest.mark.parametrize("search", SEARCHES)
def test_derivatives_through_a_search_are_right(search, transform, name):
    def function(value):
        x, box = ({k: f32(v) for k, v in GIVEN.items()} | {name: value}).values()
        x, box = 2 * (x / 2), 2 * (box / 2)  # what a read on the host could cut
        return energy(SEARCHES[search](x, box), x, box)

    def exact(h):
        return exact_energy(**moved(name, h))

    derivative, order = DERIVATIVES[transform]
    wanted = slope(exact) if order == 1 else slope(lambda h: slope(lambda k: exact(h + k)))
    found = derivative(function, f32(GIVEN[name]), f32(ALONG[name]))
    assert found.item() == pytest.approx(wanted, rel=2e-4)


@pytest.mark.parametrize("name", GIVEN)
@pytest.mark.parametrize("search", SEARCHES)
def test_vmap_goes_through_distances_and_a_search_with_a_capacity(search, name):
    def function(value, listed=None):
        x, box = ({k: f32(v) for k, v in GIVEN.items()} | {name: value}).values()
        return energy(listed or SEARCHES[search](x, box), x, box)

    steps, listed = [0, 1e-3], SEARCHES[search](*GIVEN.values())
    stack = f32([moved(name, h)[name] for h in steps])
    values, gradients = mx.vmap(mx.value_and_grad(lambda value: function(value, listed)))(stack)
    np.testing.assert_allclose(values, [exact_energy(**moved(name, h)) for h in steps], rtol=1e-5)
    wanted = [slope(lambda k, h=h: exact_energy(**moved(name, h + k))) for h in steps]
    np.testing.assert_allclose((gradients * f32(ALONG[name])).sum((1, 2)), wanted, rtol=2e-4)
    if search == "with a capacity":
        found = mx.vmap(mx.value_and_grad(function))(stack)
        np.testing.assert_allclose(found[0], values, rtol=1e-5)
        np.testing.assert_allclose(found[1], gradients, atol=1e-4)
        return
    with pytest.raises(ValueError, match="vmap"):
        mx.vmap(function)(stack)


def angular_energy(x, box, capacity, by_system):
    s = mlx_neighbor.join_structures([x], [box])
    pairs = find_padded(s.positions, 1.0, s.box, batch=s.batch, mask=s.mask, capacity=capacity)
    d, triplets = pairs.vectors(s.positions, s.box), find_triplets(pairs, capacity=capacity)
    first, second = triplets.sides((1 - (d * d).sum(axis=1)) ** 4)
    terms = first * second * (triplets.cosines(d) + 0.3) ** 2
    return (s.sum(mx.zeros(len(s.mask)).at[triplets.i].add(terms)) if by_system else terms).sum()


def exact_angular_energy(positions, box):
    table = np.array(list(brute_force(positions, 1.0, box, [True] * 3, 1)))
    d = positions[table[:, 1]] - positions[table[:, 0]] + table[:, 2:] @ box
    r = np.linalg.norm(d, axis=1)
    terms = np.outer(*[(1 - r**2) ** 4] * 2) * (d @ d.T / np.outer(r, r) + 0.3) ** 2
    return np.triu(terms * (table[:, :1] == table[:, 0]), 1).sum()


@pytest.mark.parametrize("name", GIVEN)
@pytest.mark.parametrize("transform", [*DERIVATIVES, "vmap"])
def test_derivatives_through_joined_structures_and_triplets_are_right(transform, name):
    def function(value):
        arrays = {k: f32(v) for k, v in GIVEN.items()} | {name: value}
        return angular_energy(
            *arrays.values(), 512 if transform == "vmap" else None, transform != "jvp"
        )

    def exact(h):
        return exact_angular_energy(**moved(name, h))

    x, v = f32(GIVEN[name]), f32(ALONG[name])
    derivative, order = DERIVATIVES.get(transform, DERIVATIVES["grad"])
    wanted = slope(exact) if order == 1 else slope(lambda h: slope(lambda k: exact(h + k)))
    if transform == "vmap":
        found = mx.vmap(lambda y: derivative(function, y, v))(mx.stack([1.1 * x, x]))[1]
    else:
        found = derivative(function, x, v)
    assert found.item() == pytest.approx(wanted, rel=2e-4)


def test_vmap_goes_through_a_stack_of_lists():
    cases = [moved("positions", h) for h in (0, 0.2)]
    lists = [SEARCHES["find_nearest"](*case.values()) for case in cases]
    stacked = mlx_neighbor.PaddedPairs(*map(mx.stack, map(list, zip(*lists, strict=True))))
    mapped = mx.vmap(lambda listed, x: energy(listed, x, BOX))
    found = mapped(stacked, f32([case["positions"] for case in cases]))
    np.testing.assert_allclose(found, [exact_energy(**case) for case in cases], rtol=1e-5)


@pytest.mark.parametrize("search", SEARCHES)
def test_training_on_forces_with_a_search_for_each_structure(search):
    """The weight strains the atoms and the box, so the outer gradient passes every search."""
    structures = [moved("positions", h)["positions"] for h in (0, 0.1, 0.2)]

    def loss(weight):
        box, total = f32(BOX) * weight, 0
        for positions in structures:
            x = f32(positions) * weight
            forces = mx.grad(lambda y: energy(SEARCHES[search](y, box), y, box, weight))(x)
            total += (forces * f32(ALONG["positions"])).sum() ** 2
            total += energy(SEARCHES[search](x, box), x, box)
        return total

    def exact(w):
        def along(x):
            return slope(lambda h: exact_energy(x * w + h * ALONG["positions"], BOX * w, w))

        return sum(along(x) ** 2 + exact_energy(x * w, BOX * w) for x in structures)

    wanted = slope(lambda h: exact(1 + h))
    assert mx.grad(loss)(mx.array(1.0)).item() == pytest.approx(wanted, rel=5e-4)


def test_derivatives_by_a_batch_of_boxes_and_by_numbers_in_a_list():
    x, batch = f32([[0.1, 0, 0], [1.8, 0, 0]] * 2), mx.array([0, 0, 1, 1])

    def total(edge):
        boxes = [[[edge * k, 0, 0], [0, 2, 0], [0, 0, 2]] for k in (1, 1.1)]
        return find_pairs(x, 1.0, boxes, half=True, batch=batch).distances(x, boxes, batch).sum()

    assert mx.grad(total)(mx.array(2.0)).item() == pytest.approx(2.1)


def test_the_first_search_may_be_inside_a_transform():
    """That is when the kernels check themselves."""
    script = """
import mlx.core as mx, mlx_neighbor
mx.compile(lambda x: mlx_neighbor.find_padded(x, 2.0, capacity=8))(mx.eye(3))
mlx_neighbor._check.SEARCH._usable.clear()
total = lambda x: mlx_neighbor.find_pairs(x, 2.0, half=True).distances(x, None).sum()
print(mx.grad(total)(mx.array([[0.0, 0, 0], [1, 0, 0]]))[1, 0].item())
"""
    command = [sys.executable, "-W", "error", "-c", script]
    assert subprocess.run(command, text=True, capture_output=True).stdout == "1.0\n"


ARRAYS = GIVEN | {"weights": RNG.random(16), "parameters": RNG.random((16, 2))}


def with_the_parts(positions, box, weights, parameters, through):
    builder = ScheduleBuilder(16, BOX, 1.0, 0.3)
    if through == "build":
        schedule, rows = builder.build(positions, weights, box)
    else:
        schedule = builder.build(f32(GIVEN["positions"]), mx.ones(16), f32(BOX))[0].in_box(box)
        rows = schedule.pack(positions, weights)
        schedule = schedule.pruned(rows, 0.1)
    sums = SOFT(schedule, rows, schedule.to_slots(parameters), energy=True)
    return schedule.to_atoms(sums.forces, 16)[:, :3]


SCHEDULES = {
    "evaluate": lambda x, box, *rest: updated(x, box).evaluate(SOFT, *rest).forces,
    "build": lambda *arrays: with_the_parts(*arrays, "build"),
    "pack": lambda *arrays: with_the_parts(*arrays, "pack"),
}


def as_function_of(name, function):
    return lambda value: function(
        *({k: f32(v) for k, v in ARRAYS.items()} | {name: value}).values()
    )


@pytest.mark.parametrize("transform", DERIVATIVES)
@pytest.mark.parametrize("route", [*SCHEDULES, "schedule"])
def test_every_derivative_through_a_schedule_raises(route, transform):
    def placed(x, box, *_):
        schedule, positions = updated(x, box).schedule
        return positions.sum() + schedule.box

    for name in GIVEN if route == "schedule" else ARRAYS:
        function, value = as_function_of(name, SCHEDULES.get(route, placed)), f32(ARRAYS[name])
        with pytest.raises(ValueError, match=r"cannot be differentiated|Not implemented"):
            DERIVATIVES[transform][0](lambda v, f=function: f(v).sum(), value, value)


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("route", SCHEDULES)
def test_vmap_goes_through_a_schedule_but_not_through_an_update(route, name):
    scales, mapped = [1, 1.002], mx.vmap(as_function_of(name, SCHEDULES[route]))
    stack = f32([ARRAYS[name] * scale for scale in scales])
    with mlx_neighbor.vmappable():
        if route == "evaluate" and name in GIVEN:
            with pytest.raises(ValueError, match="vmap"):
                mapped(stack)
            return
        found = mapped(stack)
    wanted = [soft_reference(**ARRAYS | {name: ARRAYS[name] * scale})[0] for scale in scales]
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize("transform", DERIVATIVES)
def test_values_keep_their_derivatives_between_atoms_and_slots(transform):
    schedule, (derivative, order) = (
        updated(*GIVEN.values()).schedule.schedule,
        DERIVATIVES[transform],
    )
    x, v = GIVEN["positions"], ALONG["positions"]

    def cubes(values):
        return schedule.to_atoms(schedule.to_slots(values) ** 3, 16).sum()

    wanted = (3 * x**2 * v if order == 1 else 6 * x * v**2).sum()
    assert derivative(cubes, f32(x), f32(v)).item() == pytest.approx(wanted, rel=1e-5)

"""The overlapping pieces that estimate a large molecule's impulses."""

import functools

import mlx.core as mx
import numpy as np
import pytest

import constraint_cases as cases
from constraint_cases import solved, split
from mlx_constraints import _kernels, _pieces, _simt

CASE = cases.mixture([cases.alkane(600), cases.ring(), cases.alkane(520), cases.water()])


@pytest.fixture(autouse=True)
def cut_on_every_device(monkeypatch):
    monkeypatch.setitem(_kernels.CUT_FROM, _simt.backend(), _kernels.CUT_FROM["cuda"])


def assert_solves(constraints, factors):
    given = CASE.thermal()
    step = CASE.exact_velocities(given) * 0.002
    for call, vectors, exact, accuracy in [
        (constraints.solve_velocities, given, CASE.exact_velocities(given), 1e-4),
        (constraints.solve, step, CASE.exact_displacement(step), 1e-6),
    ]:
        result, status = solved(functools.partial(call, factors=factors), CASE.positions, vectors)
        assert status == 0
        assert np.abs(result - exact).max() < accuracy
        momenta = CASE.masses[:, None] * vectors
        gained = (CASE.masses[:, None] * result - momenta).sum(axis=0)
        assert np.abs(gained).max() < 3e-7 * np.linalg.norm(momenta)


def test_each_edge_is_the_own_of_one_piece():
    constraints = CASE.constraints()
    graph, components = constraints._graph, constraints.partition.components
    pieces = _pieces.cut(graph, components, 1536)
    of_edges = components[graph.pairs[:, 0]]
    large = np.flatnonzero(np.bincount(of_edges)[of_edges] >= 1536)
    assert np.array_equal(np.sort(pieces.edges[pieces.is_own]), large)
    assert np.array_equal(pieces.atoms[pieces.graph.pairs], graph.pairs[pieces.edges])
    assert len(pieces.edges) < 1.5 * len(large)


def test_pieces_leave_a_whole_chain_nothing_to_solve():
    """Any pass of a large molecule's own would give NaN."""
    constraints = CASE.constraints()
    factors = constraints.factored(*split(CASE.positions))
    arguments = constraints._solver()._arguments
    bins = np.array(arguments["bins"])[: 6 * (arguments["bin_count"] + 1)].reshape(-1, 6)
    stages, blocks = np.array(arguments["stages"]), np.array(arguments["blocks"])
    ratios = arguments["ratios_at"] + 32 * blocks[stages[bins[:, 2]] // 32]
    whole = np.array(factors.whole)
    for k in np.flatnonzero(np.diff(bins[:, 0]) >= 1536):
        whole[ratios[k] : ratios[k + 1]] = np.nan
    spoilt = factors._replace(whole=mx.array(whole))
    assert_solves(constraints, spoilt)
    alone = functools.partial(constraints.solve_velocities, factors=spoilt._replace(pieces=None))
    assert solved(alone, CASE.positions, CASE.thermal())[1] > 0


def test_poor_estimates_change_no_result(monkeypatch):
    monkeypatch.setattr(_pieces, "OVERLAP", 0)
    constraints = CASE.constraints()
    assert_solves(constraints, constraints.factored(*split(CASE.positions)))


def test_a_failure_names_the_same_atom():
    constraints = CASE.constraints()
    step = np.zeros_like(CASE.positions)
    step[
        np.bincount(constraints.partition.components)[constraints.partition.components].argmax()
    ] = 3
    factors = constraints.factored(*split(CASE.positions))
    statuses = [
        solved(functools.partial(constraints.solve, factors=each), CASE.positions, step)[1]
        for each in (factors, None)
    ]
    assert statuses[0] == statuses[1] > 0


def test_networks_and_redundant_constraints_are_left_whole():
    for case, fewest in (cases.network(12), 1536), (cases.clique(5), 10):
        constraints = case.constraints()
        assert len(case.pairs) >= fewest
        assert _pieces.cut(constraints._graph, constraints.partition.components, fewest) is None

"""A recording of launches, run again in an arena, gives what the function gives."""

import contextlib
import threading
from collections import namedtuple

import hypothesis
import mlx.core as mx
import numpy as np
import pytest
from hypothesis import strategies as st
from mlx.utils import tree_map

import gpu_sources
from mlx_md import _simt
from mlx_md._simt import arena, cuda_graph, host, host_graph, recording, replay
from mlx_pme import _simt as other_copy

on_cuda = pytest.mark.skipif(_simt.backend() != "cuda", reason="needs a CUDA device")
N = 3000
MIX = """KERNEL mix(Item i, IN(float) a, IN(float) b, OUT(float) out, int n, float weight) {
  out[i] = weight * a[i] + (1.f - weight) * b[(i + 1) % n];
}
"""
TWICE = """KERNEL twice(Item i, IN(float) a, SUM(float) out, int n) {
  add(out + i, 0.5f * a[i]), add(out + (i + 7) % n, 0.5f * a[i]), add(out + n + i, -a[i]);
}
"""


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    (folder / "mix.h").write_text(MIX)
    (folder / "twice.h").write_text(TWICE)
    return _simt.Kernel(folder / "mix.h"), other_copy.Kernel(folder / "twice.h")


def random_program(seed, mix, twice):
    """A function of three (N,) arrays, and the same in NumPy."""
    constant = np.linspace(0, 1, N, dtype=np.float32)
    on_device = _simt.to_device(constant)

    def program(mixed, doubled, given):
        rng, arrays = np.random.default_rng(seed), list(given)
        for _ in range(40):
            a, b = (arrays[k] for k in (-rng.integers(1, 4), rng.integers(len(arrays))))
            arrays += [mixed(a, b, rng.random())] if rng.random() < 0.6 else doubled(a)
        return [given[1], arrays[-1].reshape(-1, 4), arrays[20][5:], arrays[-2]]

    def with_kernels(*given):
        return program(
            lambda a, b, weight: mix(N, a=a, b=b, out=(N,), n=N, weight=weight)[0],
            lambda a: list(mx.split(twice(N, a=a, out=(2 * N,), n=N)[0], 2)),
            [on_device, *given],
        )

    def with_numpy(*given):
        return program(
            lambda a, b, weight: weight * a + (1 - weight) * np.roll(b, -1),
            lambda a: [(a + np.roll(a, 7)) / 2, -a],
            [constant, *given],
        )

    return with_kernels, with_numpy


@contextlib.contextmanager
def launches_are_lazy():
    """As on a GPU, so that they can be recorded."""
    with pytest.MonkeyPatch.context() as patch:
        for simt in gpu_sources.launchers():
            patch.setattr(simt.kernel, "backend", lambda: "metal")
        yield


def copy_pieces(pieces, arrays, words, inwards):
    for number, start, place, length in pieces:
        ends = [arrays[number].reshape(-1)[start : start + length], words[place : place + length]]
        ends[inwards][:] = ends[not inwards]


def run_on_host(recorded, arguments, rng):
    """The tasks in a random order that their dependencies allow, in an arena of NaN."""
    layout, given = arena.lay_out(recorded), [np.array(a) for a in arguments + recorded.constants]
    words = np.full(layout.words, np.nan, np.float32)
    copy_pieces(layout.pieces_in, [given[k] for k in layout.read], words, inwards=True)
    waiting = dict(enumerate(layout.tasks))
    while waiting:
        ready = [k for k, task in waiting.items() if waiting.keys().isdisjoint(task.after)]
        call, places, _ = waiting.pop(ready[-1] if rng.random() < 0.8 else rng.choice(ready))
        if call is None:
            words[slice(*places)] = 0
            continue
        own, (*shape,) = len(call.source.having("")), call.shapes[0]
        copies, size = shape if call.source.stacked else (1, *shape)
        launcher = host.Launcher(type(call.source)(**vars(call.source) | {"stacked": False}), 512)
        for copy in range(copies):
            starts = np.array(places) + copy * np.array(call.scalars[own:] or 0)
            inputs = [mx.array(words[start : start + N]) for start in starts[:-1]]
            (out,) = launcher(call.count, inputs, [(size,)], [mx.float32], call.scalars[:own])
            target = words[starts[-1] : starts[-1] + size]
            target[:] = np.array(out) + (target if call.source.having("SUM") else 0)
    new = [np.empty(r.shape, np.float32) for r in recorded.results if not isinstance(r, int)]
    copy_pieces(layout.pieces_out, new, words, inwards=False)
    return [given[r] if isinstance(r, int) else new.pop(0) for r in recorded.results]


def stacked(function):
    def each(*arrays):
        with _simt.vmappable():
            return mx.vmap(function)(*arrays)

    return each


def case(seed, kernels):
    """The function, its arguments and its results. Odd seeds stack three copies."""
    function, with_numpy = random_program(seed, *kernels)
    arguments = np.random.default_rng(seed).random((3, 3, N), np.float32)
    if seed % 2 == 0:
        return function, list(arguments[0]), with_numpy(*arguments[0])
    each = [with_numpy(*arguments[:, k]) for k in range(3)]
    return stacked(function), list(arguments), [np.array(r) for r in zip(*each, strict=True)]


@pytest.mark.parametrize("seed", range(8))
def test_any_order_that_the_layout_allows_gives_the_results(seed, kernels):
    with mx.stream(mx.cpu):
        function, arguments, expected = case(seed, kernels)
        arguments = [mx.array(a) for a in arguments]
        with launches_are_lazy():
            recorded = recording.record(function, arguments)
        found = run_on_host(recorded, arguments, np.random.default_rng(seed))
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5)


@pytest.mark.parametrize("seed", range(0, 8, 2))
def test_the_cpu_replays_bit_for_bit_and_keeps_earlier_results(seed, kernels):
    calls = []
    with mx.stream(mx.cpu):
        function, arguments, expected = case(seed, kernels)
        replayed = replay.replayed(lambda *arrays: calls.append(1) or function(*arrays))
        each = [[mx.array(np.roll(a, k)) for a in arguments] for k in range(8, -1, -1)]
        each[-2][0] = each[-2][0][::-1]  # which is not contiguous
        found = [replayed(*arrays) for arrays in each]
        for results, arrays in zip(found, each, strict=True):
            for result, eager in zip(results, function(*arrays), strict=True):
                np.testing.assert_array_equal(result, eager)
    assert len(calls) == replay.EAGER_CALLS + 1 < len(each)
    for result, wanted in zip(found[-1], expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5)


Pair = namedtuple("Pair", "left right")
# Each float stands for an array that is filled with it.
TREES = st.recursive(
    st.floats(1, 100, width=32) | st.none() | st.integers(0, 9),
    lambda branch: (
        st.lists(branch, max_size=3)
        | st.tuples(branch, branch)
        | st.builds(Pair, branch, branch)
        | st.dictionaries(st.sampled_from("cba"), branch)
    ),
    max_leaves=8,
)


@hypothesis.settings(max_examples=40)
@hypothesis.given(TREES)
def test_a_replay_keeps_the_nesting_of_its_arguments_and_results(kernels, tree):
    mix, calls = kernels[0], []

    def scaled(factor):
        return tree_map(
            lambda x: mx.full(8, factor * x) if isinstance(x, float) else x, (1.0, tree)
        )

    def quarter(leaf):
        if not isinstance(leaf, mx.array):
            return leaf
        return mix(8, a=leaf, b=zero, out=(8,), n=8, weight=0.25)[0]

    def as_text(arrays):
        return repr(tree_map(lambda x: x.tolist() if isinstance(x, mx.array) else x, arrays))

    with mx.stream(mx.cpu):
        zero = _simt.to_device(np.zeros(8, np.float32))
        replayed = replay.replayed(lambda *each: calls.append(1) or tree_map(quarter, each))
        factors = [2.0**k for k in range(replay.EAGER_CALLS + 3)]
        found = [as_text(replayed(*scaled(factor))) for factor in factors]
        assert found == [as_text(scaled(factor / 4)) for factor in factors]
    assert len(calls) == replay.EAGER_CALLS + 1


def test_the_arena_does_not_grow_with_the_steps(kernels):
    def words(steps):
        def function(a):
            for _ in range(steps):
                a = kernels[1](N, a=a, out=(2 * N,), n=N)[0][:N]
            return [a]

        with launches_are_lazy():
            recorded = recording.record(function, [mx.zeros(N)])
        return arena.lay_out(recorded).words, host_graph._lay_out(recorded)[1]

    assert words(60) == words(20)


def test_launches_that_could_run_side_by_side_do_not_wait_for_each_other(kernels):
    def nine_forces(a):
        return [kernels[1](N, a=a, out=(2 * N,), n=N)[0] for _ in range(9)]

    with launches_are_lazy():
        tasks = arena.lay_out(recording.record(nine_forces, [mx.zeros(N)])).tasks
    waited_for = [tasks[k].call for task in tasks for k in task.after]
    assert waited_for == [None] * 9  # each for its own zeros


def test_zeros_are_written_before_the_inputs_of_their_launch_are_ready(kernels):
    mix, twice = kernels

    def steps(a):
        for _ in range(6):
            mesh = a
            for _ in range(7):
                (mesh,) = mix(N, a=mesh, b=a, out=(N,), n=N, weight=0.5)
            (bias,) = twice(N, a=a, out=(2 * N,), n=N)
            (a,) = mix(N, a=mesh, b=bias, out=(N,), n=N, weight=0.5)
        return [a]

    with launches_are_lazy():
        tasks = arena.lay_out(recording.record(steps, [mx.zeros(N)])).tasks
    # Zeros that waited for `a` would be all that their launch lists.
    biases = [task for task in tasks if task.call and task.call.source.function == "twice"]
    assert [len(task.after) for task in biases[1:]] == [2] * 5


@pytest.mark.parametrize(
    "between",
    [lambda a: a + 1, lambda a: a[::-1], lambda a: a.reshape(3, -1).T.reshape(-1), mx.fft.irfft],
    ids=["arithmetic", "reversal", "transpose", "transform"],
)
def test_what_mlx_computes_is_not_recorded_unless_allowed(between, kernels):
    def function(a):
        return kernels[0](N, a=between(a), b=a, out=(N,), n=N, weight=0.5)

    with launches_are_lazy(), pytest.raises(recording.NotOnlyKernels):
        recording.record(function, [mx.zeros(N)])


@pytest.mark.skipif(not gpu_sources.NVRTC, reason=gpu_sources.NEEDS_NVRTC)
def test_the_arenas_kernels_compile():
    for text in cuda_graph._LOCATE, cuda_graph.copying(3, True), cuda_graph.copying(1, False):
        assert gpu_sources._compile_cuda(text) == []


@pytest.fixture
def graphs_run(monkeypatch):
    runs, real = [], cuda_graph.Arena.run
    monkeypatch.setattr(cuda_graph.Arena, "run", lambda *a: runs.append(real(*a)))
    return runs


@on_cuda
def test_graphs_take_turns_in_an_arena_without_a_wait(kernels, graphs_run):
    cases = [case(seed, kernels) for seed in range(4)]
    functions = [replay.replayed(function) for function, _, _ in cases]
    given = [[_simt.to_device(a) for a in arguments] for _, arguments, _ in cases]
    found = []
    for turn in range(40):
        if turn == 22:  # it moves
            for each in replay._ARENAS.values():
                each.reserve(2 * each.array.size)
        found.append(functions[turn % 4](*(a * 1 for a in given[turn % 4])))
    assert len(graphs_run) == 40
    for turn, results in enumerate(found):
        for result, wanted in zip(results, cases[turn % 4][2], strict=True):
            np.testing.assert_allclose(_simt.to_host(result), wanted, atol=1e-5)


@on_cuda
def test_mlx_runs_what_cannot_be_replayed(kernels, graphs_run):
    function, arguments, expected = case(0, kernels)
    found = [
        replay.replayed(lambda *a: [r % 1e9 * (r > 0) + r * (r <= 0) for r in function(*a)])(
            *map(mx.array, arguments)
        )
    ]

    def in_thread():
        own, _, _ = case(0, kernels)
        found.append(list(map(np.array, replay.replayed(own)(*map(mx.array, arguments)))))

    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()
    assert (len(found), graphs_run) == (2, [])
    for results in found:
        np.testing.assert_allclose(results[-1], expected[-1], atol=1e-5)

"""Time mlx-neighbor beside vesin, from positions to evaluated pairs with shifts.

mlx-neighbor takes float32 MLX arrays on the default device. vesin is at its best: on the CPU, with
the same positions in float64, reusing its buffers and copying nothing out. It has no batches, so it
loops over the cells, with one thread if that is faster. Both use all cores, up to 16, or
OMP_NUM_THREADS. The two take turns, and each figure is the best of its turns.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import mlx.core as mx
import numpy as np
import vesin

import mlx_neighbor
from mlx_neighbor._simt import host, to_device

# In atoms per cubic angstrom.
WATER, SILICON = 0.1, 0.05
SKEWED = np.array([[1, 0, 0], [0.45, 0.9, 0], [-0.3, 0.4, 1.2]])
FCC = np.array([[0, 0, 0], [0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0]])
# What a row must meet: on the CPU, below 1,000 atoms; on a GPU, from 20,000 and for a batch.
CPU_ALLOWANCE_MS, GPU_SPEEDUP = 0.15, 5


class Case(NamedTuple):
    name: str
    parts: list[np.ndarray]  # the positions of each system
    boxes: np.ndarray
    cutoff: float
    periodic: tuple[bool, ...] = (True, True, True)
    half: bool = False


def filled(rng: np.random.Generator, atoms: int, density: float, shape: np.ndarray) -> tuple:
    box = shape * (atoms / density / np.linalg.det(shape)) ** (1 / 3)
    return [rng.random((atoms, 3)) @ box], box[None]


def cases(rng: np.random.Generator, most: int) -> Iterator[Case]:
    cube = np.eye(3)
    for atoms in 10, 100, 1000, 20_000, 100_000, 1_000_000:
        if atoms <= most:
            yield Case("liquid, 5 A", *filled(rng, atoms, WATER, cube), 5.0)
    for cells in 1000, 32:
        sizes = rng.integers(2, 41, min(cells, most // 20))
        made = [filled(rng, n, SILICON, SKEWED + rng.uniform(-0.2, 0.2, (3, 3))) for n in sizes]
        parts, boxes = ([each[k][0] for each in made] for k in (0, 1))
        yield Case(f"{len(sizes):,} small cells, 5 A", parts, np.array(boxes), 5.0)
    for atoms in 1000, min(23_558, most):
        yield Case("liquid, half list, 9 A", *filled(rng, atoms, WATER, cube), 9.0, half=True)
        yield Case("liquid, half list, 5 A", *filled(rng, atoms, WATER, cube), 5.0, half=True)
    many = min(50_000, most)
    yield Case("triclinic, 6 A", *filled(rng, many, SILICON, SKEWED), 6.0)
    yield Case(
        "wire, 5 A", *filled(rng, many, WATER, np.diag([200, 1, 1])), 5.0, (True, False, False)
    )
    yield Case("gas, 5 A", *filled(rng, many, WATER / 20, cube), 5.0)
    side = round((many / 40) ** (1 / 3))
    copper = (np.indices((5 * side, 2 * side, side)).reshape(3, -1).T[:, None] + FCC) * 3.61
    box = np.diag([5, 2, 3]) * side * 3.61
    yield Case("copper slab, 5 A", [copper.reshape(-1, 3)], box[None], 5.0, (True, True, False))
    cloud = rng.normal(size=(many, 3)) * (many / WATER) ** (1 / 3) / 2.5
    yield Case("open cloud, 5 A", [cloud], 0 * box[None], 5.0, (False,) * 3)


def best_ms(works: list[Callable[[], object]], seconds: float) -> list[float]:
    """The least time of each, over turns that last about `seconds` in all."""
    best, deadline, turns = [np.inf] * len(works), time.perf_counter() + seconds, 0
    while turns < 2 or time.perf_counter() < deadline:
        turns += 1
        for k, work in enumerate(works):
            # A turn outlasts the spinning of the other side's idle threads.
            until = time.perf_counter() + seconds / 20
            while (start := time.perf_counter()) < until:
                work()
                best[k] = min(best[k], time.perf_counter() - start)
    return [1e3 * each for each in best]


def compare(case: Case, seconds: float) -> bool:
    """Print a row, and return whether it is right and meets its target."""
    parts = [part.astype(np.float32).astype(np.float64) for part in case.parts]
    boxes, many = case.boxes.astype(np.float32).astype(np.float64), len(parts) > 1
    x, box = to_device(np.concatenate(parts)), to_device(boxes if many else boxes[0])
    sizes = [len(part) for part in parts]
    batch = to_device(np.repeat(range(len(parts)), sizes), np.int32) if many else None
    arguments = case.cutoff, box, all(case.periodic) or case.periodic, case.half

    def ours() -> int:
        pairs = mlx_neighbor.find_pairs(x, *arguments, batch=batch)
        mx.eval(pairs)
        return len(pairs.i)

    def with_vesin(threads: int) -> Callable[[], int]:
        peer = vesin.NeighborList(cutoff=case.cutoff, full_list=not case.half, n_threads=threads)
        each = list(zip(parts, boxes, strict=True))
        return lambda: sum(len(peer.compute(*s, case.periodic, "ijS", copy=False)[0]) for s in each)

    peers = [with_vesin(n) for n in {host.threads(), 1 if max(sizes) <= 1000 else host.threads()}]
    found, wanted = ours(), peers[0]()
    works = [ours, *peers]
    on_gpu = mx.default_device().type == mx.gpu
    if on_gpu:
        size = mlx_neighbor.padded_size(found)
        fixed = mx.compile(
            lambda x: mlx_neighbor.find_padded(x, *arguments, capacity=size, batch=batch)[:3]
        )
        mx.eval(fixed(x))
        works.append(lambda: mx.eval(fixed(x)))
    times = best_ms(works, seconds)
    mine, theirs = times[0], min(times[1 : 1 + len(peers)])

    if on_gpu:
        has_target = len(x) >= 20_000 or len(parts) >= 1000
        met = theirs / mine >= GPU_SPEEDUP or not has_target
    else:
        has_target, met = True, mine <= theirs + CPU_ALLOWANCE_MS * (len(x) < 1000)
    # Pairs within rounding of the cutoff may go either way.
    right = abs(found - wanted) <= 2 + 3e-6 * wanted
    verdict = (
        f"WRONG: vesin has {wanted:,}" if not right else "MISSED" if not met else "met" * has_target
    )
    compiled = f"{times[-1]:10.3f}" if on_gpu else ""
    print(
        f"{case.name:24}{len(x):10,}{found:12,}{mine:10.3f}{theirs:10.3f}{theirs / mine:7.1f}"
        f"{compiled}  {verdict}",
        flush=True,
    )
    return right and met


def other_calls(rng: np.random.Generator, atoms: int, seconds: float) -> None:
    x, box = (to_device(array[0]) for array in filled(rng, atoms, WATER, np.eye(3)))
    neighbors = mlx_neighbor.NeighborList(5.0, 1.0).build(x, box)
    calls = {
        "update that keeps the list": lambda: neighbors.update(x, box),
        "build and padded": lambda: mx.eval(neighbors.build(x, box).padded),
    }
    for name, call in calls.items():
        call()
        print(f"{name}, {atoms:,} atoms: {best_ms([call], seconds / 2)[0]:.3f} ms", flush=True)


def nearest(rng: np.random.Generator, most: int, seconds: float) -> None:
    for atoms in most // 10, most:
        x, box = (to_device(array[0]) for array in filled(rng, atoms, WATER, np.eye(3)))
        works = [
            lambda c=c, x=x, box=box: mx.eval(mlx_neighbor.find_nearest(x, 12, c, box))
            for c in (5.0, 1e4)
        ]
        short, long = best_ms(works, seconds)
        print(f"12 nearest of {atoms:,} atoms: {short:.1f} ms within 5 A, {long:.1f} within 10,000")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="even if there is a GPU")
    parser.add_argument("--most-atoms", type=int, default=1_000_000, help="20,000 for a trial")
    parser.add_argument("--seconds", type=float, default=0.4, help="for each row")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--nearest", action="store_true", help="time find_nearest instead")
    options = parser.parse_args()
    if options.cpu:
        mx.set_default_device(mx.cpu)
    rng, most = np.random.default_rng(options.seed), options.most_atoms
    print(f"{mx.default_device()}, {host.threads()} threads, vesin {vesin.__version__}")
    if options.nearest:
        nearest(rng, min(most, 100_000), options.seconds)
        return
    compiled = "  compiled" * (mx.default_device().type == mx.gpu)
    print(f"{'Times in ms':24}{'atoms':>10}{'pairs':>12}{'ours':>10}{'vesin':>10}  ratio{compiled}")
    met = [compare(case, options.seconds) for case in cases(rng, most)]
    other_calls(rng, min(most, 20_000), options.seconds)
    print(f"{len(met) - sum(met)} of {len(met)} rows are wrong or miss their target")


if __name__ == "__main__":
    main()

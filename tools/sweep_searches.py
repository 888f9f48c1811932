"""Compare seeded random searches of mlx-neighbor with float64 brute force.

Cells are skewed, rotated, unreduced, thin, huge, open or mixed. Atoms are random, on a lattice
whose distances equal the cutoff, on faces, or far outside. Each case is searched exactly, under
mx.vmap with no spare capacity, and by a list after its atoms and box have moved.
"""

import argparse
import itertools
import sys

import mlx.core as mx
import numpy as np

import mlx_neighbor

BAND = 1e-5


def brute_force(x: np.ndarray, tidy: np.ndarray, periodic: np.ndarray, reach: float) -> dict:
    """The distance of each (i, j, *shift) within reach, in a cell that is nearly reduced."""
    inverse, found = np.linalg.inv(tidy), {}
    d = x - x[:, None]
    nearest = -np.rint(d @ inverse) * periodic
    d = d + nearest @ tidy
    spans = (np.ceil(reach * np.linalg.norm(inverse, axis=0) + 0.5) * periodic).astype(int)
    for step in itertools.product(*(range(-span, span + 1) for span in spans)):
        r = np.linalg.norm(d + np.array(step) @ tidy, axis=2)
        for i, j in np.argwhere(r < reach).tolist():
            shift = (nearest[i, j] + step).astype(int).tolist()
            if i != j or any(shift):
                found[i, j, *shift] = r[i, j]
    return found


def random_case(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Positions, a tidy cell, the steps from it to the box, and flags, for a cutoff of one."""
    edges = rng.choice([0.3, 0.5, 0.999, 1, 1.002, 1.5, 2, 2.003, 3, 6, 1e3, 1e6], 3)
    tilt = np.tril(rng.choice([0, 0.5, -0.5, rng.uniform(-0.5, 0.5)], (3, 3)), -1)
    tidy, periodic = (
        (np.eye(3) + tilt) * np.minimum.outer(edges, edges),
        rng.random(3) < rng.choice([0, 0.6, 1, 1]),
    )
    size = (int(rng.integers(1, 50)), 3)
    spread = np.minimum(1, 3 / edges)
    fractions = [
        rng.uniform(-1, 1, size) * spread,
        rng.integers(-4, 5, size) / 2 / edges,
        rng.choice([0, 1, -1e-9, 1 - 1e-9], size)
        + (rng.random(size) < 0.3) * rng.random(size) * spread,
    ][rng.integers(3)]
    boxes_away = (rng.choice([0, 3, 1e3, 1e6]) / edges).astype(int)
    fractions += rng.integers(-boxes_away, boxes_away + 1, size) * periodic + boxes_away / 3
    if rng.random() < 0.5:
        tidy = tidy @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    steps = np.eye(3, dtype=int)
    for _ in range(rng.integers(4) * (periodic.all() and edges.max() < 10)):
        a, b = rng.permutation(3)[:2]
        steps[a] += rng.integers(-3, 4) * steps[b]
    return fractions @ tidy, tidy, steps, periodic


def listed(pairs: tuple, steps: np.ndarray) -> list[tuple]:
    table = np.column_stack([pairs[0], pairs[1], np.array(pairs[2]) @ steps])
    return list(map(tuple, table[np.array(pairs[3]) if len(pairs) > 3 else ...].tolist()))


def faults(found: list[tuple], wanted: dict, half: bool, exact: bool = True) -> list[str]:
    mirrored = [(j, i, -a, -b, -c) for i, j, a, b, c in found]
    both = found + mirrored if half else found
    checks = {
        "twice": len(set(both)) < len(both),
        "too far": exact and bool(set(both) - set(wanted)),
        "missing": bool({row for row, r in wanted.items() if r < 1 - BAND} - set(both)),
        "one way": not half and set(found) != set(mirrored),
        "unsorted": [row[0] for row in found] != sorted(row[0] for row in found),
    }
    return [name for name, failed in checks.items() if failed]


def faults_of_seed(seed: int) -> list[str]:
    rng = np.random.default_rng(seed)
    x, tidy, steps, periodic = random_case(rng)
    unit, half = 2.0 ** rng.uniform(-30, 30) if seed % 3 else 1.0, bool(rng.integers(2))
    wanted, box = brute_force(x, tidy, periodic, 1 + BAND), steps @ tidy * unit
    method = "dense" if seed % 5 == 0 else "auto"
    pairs = mlx_neighbor.find_pairs(x * unit, unit, box, periodic, half, method=method)
    results = {"exact": faults(listed(pairs, steps), wanted, half)}

    def fixed(box: mx.array) -> mlx_neighbor.PaddedPairs:
        capacity = len(wanted) // (1 + half) + 1
        return mlx_neighbor.find_padded(x * unit, unit, box, periodic, half, capacity=capacity)

    with mx.stream(mx.cpu):
        stack = mx.vmap(fixed)(mx.array(box[None], mx.float64))
        results["mapped"] = faults(listed([a[0] for a in stack[:4]], steps), wanted, half)

    neighbors = mlx_neighbor.NeighborList(unit, 0.2 * unit, half=half, periodic=periodic)
    before = neighbors.build(x * unit, box).padded
    strain = np.eye(3) + rng.normal(size=(3, 3)) * rng.choice([0, 0.01, 0.04])
    x = x @ strain + rng.uniform(-1, 1, x.shape) * rng.choice([0.01, 0.04, 0.07])
    if not neighbors.update(x * unit, box @ strain):
        wanted = brute_force(x, tidy @ strain, periodic, 1)
        results["kept"] = faults(listed(before[:4], steps), wanted, half, exact=False)
    return [f"{name}: {fault}" for name, each in results.items() for fault in each]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=300)
    parser.add_argument("--first", type=int, default=0)
    arguments, failed = parser.parse_args(), 0
    for seed in range(arguments.first, arguments.first + arguments.seeds):
        if found := faults_of_seed(seed):
            failed += 1
            print(f"seed {seed}: {', '.join(found)}", flush=True)
    print(f"{failed} of {arguments.seeds} seeds failed, on the route '{mlx_neighbor.route()}'")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())

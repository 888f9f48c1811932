"""Time mlx-neighbor beside vesin, from positions to evaluated half pairs with shifts.

mlx-neighbor runs on MLX's default device, and vesin on the CPU. OMP_NUM_THREADS applies to both.
"""

import argparse
import functools
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import mlx.core as mx
import numpy as np
import vesin

import mlx_neighbor

WATER_ATOMS_PER_NM3 = 100.0


def milliseconds(work: Callable[[], object], repeats: int) -> float:
    """The median wall time, after one call that compiles and warms caches."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:])


def search(*arguments: object, **options: object) -> None:
    mx.eval(mlx_neighbor.find_pairs(*arguments, **options))


def compare(positions: np.ndarray, box: np.ndarray, cutoff: float, repeats: int) -> None:
    peer = vesin.NeighborList(cutoff=cutoff, full_list=False)
    (theirs,) = peer.compute(positions, box, True, "i")
    pairs = mlx_neighbor.find_pairs(positions, cutoff, box, half=True)
    print(f"{len(positions):,} atoms: {len(pairs.i):,} pairs here, {len(theirs):,} from vesin")
    # Reusing its buffers and copying nothing out is vesin at its fastest.
    baseline = milliseconds(lambda: peer.compute(positions, box, True, "ijS", copy=False), repeats)
    fresh = milliseconds(lambda: peer.compute(positions, box, True, "ijS"), repeats)
    print(f"vesin {vesin.__version__}: {fresh:.2f} ms, or {baseline:.2f} ms with copy=False")
    for name, given in ("NumPy", positions), ("MLX", mx.array(positions)):
        ours = milliseconds(functools.partial(search, given, cutoff, box, half=True), repeats)
        print(
            f"mlx-neighbor from {name} positions: {ours:.2f} ms, "
            f"{fresh / ours:.1f} and {baseline / ours:.1f} times as fast"
        )


def compare_methods(cutoff: float, repeats: int) -> None:
    print("Batches of 16,384 atoms, in ms\natoms a system  periodic     dense     cells      auto")
    for periodic in False, True:
        for atoms in 16, 64, 256, 1024:
            box = np.full(3, (atoms / WATER_ATOMS_PER_NM3) ** (1 / 3))
            positions = np.random.default_rng(0).random((16_384, 3)) * box
            batch = np.arange(16_384) // atoms
            run = functools.partial(search, positions, cutoff, box, periodic, batch=batch)
            times = (
                milliseconds(functools.partial(run, method=method), repeats)
                for method in ("dense", "cells", "auto")
            )
            print(f"{atoms:14}  {periodic!s:8}" + "".join(f"{t:10.2f}" for t in times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pdb", nargs="?", type=Path, help="default: random atoms, dense as water")
    parser.add_argument("--atoms", type=int, default=23_558, help="without a PDB file")
    parser.add_argument("--cutoff-nm", type=float, default=0.9)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--methods", action="store_true", help="compare dense with cells instead")
    options = parser.parse_args()
    threads = os.environ.get("OMP_NUM_THREADS", "unset")
    print(f"{mx.default_device()}, OMP_NUM_THREADS {threads}, cutoff {options.cutoff_nm} nm")
    if options.methods:
        compare_methods(options.cutoff_nm, options.repeats)
        return
    if options.pdb:
        positions, box = read_pdb(options.pdb)
    else:
        box = np.eye(3) * (options.atoms / WATER_ATOMS_PER_NM3) ** (1 / 3)
        positions = np.random.default_rng(0).random((options.atoms, 3)) @ box
    compare(positions, box, options.cutoff_nm, options.repeats)


def read_pdb(path: Path) -> tuple[np.ndarray, np.ndarray]:
    from openmm import app, unit

    pdb = app.PDBFile(str(path))
    vectors = pdb.topology.getPeriodicBoxVectors()
    if vectors is None:
        raise SystemExit(f"{path} has no CRYST1 record, so no box")
    positions = pdb.getPositions(asNumpy=True)
    return tuple(np.array(v.value_in_unit(unit.nanometer)) for v in (positions, vectors))


if __name__ == "__main__":
    main()

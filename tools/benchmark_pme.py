"""Time the reciprocal part of mlx-pme beside torch-pme's, at equal force error.

    pip install torch torch-pme
    python tools/benchmark_pme.py [--atoms 23558] [--json FILE]

Both run in float32 on MLX's default device, and give energy and forces for random charges at the
density of water, with the same alpha. torch-pme's meshes are powers of two, so it goes first, with
each of its methods on the next such mesh above that of mlx-pme's default tolerance. mlx-pme then
takes its coarsest mesh with no larger an error. Errors are against torch-pme in float64, on a mesh
twice as fine.
"""

import argparse
import functools
import json
import time
from collections.abc import Callable
from pathlib import Path

import mlx.core as mx
import numpy as np
import torch
import torchpme

from mlx_pme import PME

DENSITY = 100  # atoms in a cubic nm
CUTOFF = 0.9
METHODS = [(torchpme.P3MCalculator, 4), (torchpme.P3MCalculator, 5), (torchpme.PMECalculator, 6)]
SIZES = [n for n in range(16, 513) if (2 * 3 * 5 * 7) ** 9 % n == 0]


def seconds(call: Callable[[], object], duration: float = 0.4) -> float:
    """The median over at least five calls, after two that warm up."""
    times: list[float] = []
    while len(times) < 7 or sum(times[2:]) < duration:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times[2:]))


def torch_call(
    method: type, order: int, size: int, alpha: float, system: list[torch.Tensor]
) -> Callable[[], torch.Tensor]:
    positions, charges, cell = system
    # torch-pme takes a spacing, and rounds 2 L / spacing + 1 up to a power of two.
    spacing = 2 * float(cell[0, 0]) / (size - 2)
    potential = torchpme.CoulombPotential(smearing=1 / (alpha * 2**0.5))
    calculator = method(potential, mesh_spacing=spacing, interpolation_nodes=order)
    calculator = calculator.to(positions.device, positions.dtype)
    no_pairs = torch.zeros((0, 2), dtype=torch.int64, device=positions.device)
    no_distances = positions.new_zeros(0)

    def call() -> torch.Tensor:
        moving = positions.detach().requires_grad_()
        energy = (calculator(charges, cell, moving, no_pairs, no_distances) * charges).sum()
        forces = -torch.autograd.grad(energy, moving)[0]
        energy.item()
        return forces

    return call


def compare(atoms: int) -> dict[str, object]:
    random = np.random.default_rng(0)
    box = np.float32((atoms / DENSITY) ** (1 / 3)) * np.eye(3, dtype=np.float32)
    positions = random.random((atoms, 3), np.float32) * box[0, 0]
    charges = np.resize(np.float32([-0.8, 0.4, 0.4]), atoms)
    default = PME.from_tolerance(box, CUTOFF)
    alpha = default.alpha

    on_gpu = mx.default_device().type == mx.gpu
    device = ("mps" if mx.metal.is_available() else "cuda") if on_gpu else "cpu"
    system = [torch.tensor(a) for a in (positions, charges[:, None], box)]
    size = 1 << (default.grid[0] - 1).bit_length()
    exact = [a.to("cpu" if device == "mps" else device).double() for a in system]
    reference = torch_call(torchpme.PMECalculator, 7, 2 * size, alpha, exact)().cpu().numpy()

    def error(forces: object) -> float:
        return float(np.linalg.norm(np.array(forces) - reference) / np.linalg.norm(reference))

    system = [a.to(device) for a in system]
    arrays = [mx.array(a) * 1 for a in (positions, charges, box)]

    @functools.cache
    def error_of_ours(grid: int) -> float:
        energy = PME(alpha, (grid,) * 3, CUTOFF).reciprocal_energy
        return error(-mx.grad(energy)(*arrays))

    rows = []
    for method, order in METHODS:
        theirs = torch_call(method, order, size, alpha, system)
        target = error(theirs().cpu().numpy())
        grid = next(n for n in SIZES if n >= size // 2 and error_of_ours(n) <= target)
        pme = PME(alpha, (grid,) * 3, CUTOFF)

        def ours(pme: PME = pme) -> mx.array:
            result = pme.reciprocal(arrays[0], arrays[1], box)
            mx.eval(result.energy, result.forces)
            return result.forces

        their_ms, our_ms = 1e3 * seconds(theirs), 1e3 * seconds(ours)
        rows.append(
            {
                "torch-pme": {"method": method.__name__, "grid": size, "order": order}
                | {"error": target, "ms": their_ms},
                "mlx-pme": {"route": pme.route, "grid": grid, "order": pme.order}
                | {"error": error(ours()), "ms": our_ms},
                "speed-up": their_ms / our_ms,
            }
        )
    return {
        "device": mx.device_info().get("device_name", device),
        "atoms": atoms,
        "torch-pme version": torchpme.__version__,
        "comparisons": rows,
        "least speed-up": min(row["speed-up"] for row in rows),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--atoms", type=int, default=23558)
    parser.add_argument("--json", type=Path, help="also write the result to this file")
    arguments = parser.parse_args()
    text = json.dumps(compare(arguments.atoms), indent=2)
    print(text)
    if arguments.json:
        arguments.json.write_text(text + "\n")


if __name__ == "__main__":
    main()

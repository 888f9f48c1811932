"""Time mlx-pme beside torch-pme, at equal force error, in float32 on MLX's default device.

    pip install torch torch-pme
    python tools/benchmark_pme.py [--dhfr 5dfr_solv-cube_equil.pdb] [--trial] [QUESTION...]

training    Energies, forces and a loss's gradient by the charges, for 32 random skewed cells of 50
            to 200 ions. On the CPU, the compiled step is plain MLX, and is handed its pairs.
whole       The energy and forces of DHFR, with its exclusions. Without --dhfr, of as much water.
reciprocal  The mesh part of that alone. It is not run unless named, as it builds kernels for its
            mesh.

Both sides have the same cutoff and alpha. Each method of torch-pme gets its coarsest mesh, or its
fewest wave vectors, with at most 1.5 times our error, and the quickest method counts. Errors are
RMS, of the forces, against torch-pme converged in float64. torch-pme is handed its pairs, and
mlx-pme's time includes finding them. The two take turns, and each one's best time counts.
"""

import argparse
import functools
import itertools
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
import torch
import torchpme
from scipy.spatial.transform import Rotation

import mlx_md
from mlx_pme import PME
from mlx_pme._lattice import search
from mlx_pme._simt import to_device, to_host

SLACK, TARGET = 1.5, 3
PLAIN = "energy with pairs, compiled"
ON_GPU = mx.default_device().type == mx.gpu
DEVICE = ("mps" if mx.metal.is_available() else "cuda") if ON_GPU else "cpu"
EXACT = {"device": "cpu" if DEVICE == "mps" else DEVICE, "dtype": torch.float64}
SINGLE = {"device": DEVICE, "dtype": torch.float32}

Step = Callable[[], Any]  # which gives the forces, and has finished when it returns


class Structure(NamedTuple):
    positions: np.ndarray
    charges: np.ndarray
    box: np.ndarray
    pairs: np.ndarray  # (m, 2), each once
    offsets: np.ndarray  # (m, 3): their shifts times the box

    def tensors(self, kind: dict[str, Any]) -> list[torch.Tensor]:
        return [
            torch.tensor(a, device=kind["device"]) if a is self.pairs else torch.tensor(a, **kind)
            for a in self
        ]


def with_pairs(x: np.ndarray, q: np.ndarray, box: np.ndarray, cutoff: float) -> Structure:
    x, q, box = (a.astype(np.float32).astype(np.float64) for a in (x, q, box))
    i, j, shifts = search(x, box, cutoff)
    return Structure(x, q, box, np.column_stack([i, j]), shifts @ box)


def crystal(random: np.random.Generator, atoms: int, cutoff: float) -> Structure:
    """Ions off the sites of a lattice, in angstrom, at the densities of solids."""
    shape = np.diag(random.uniform(0.8, 1.25, 3)) + np.tril(random.uniform(-0.2, 0.2, (3, 3)), -1)
    box = shape * np.cbrt(atoms * random.uniform(10, 16) / np.linalg.det(shape))
    side = math.ceil(atoms ** (1 / 3))
    sites = random.permutation(np.indices([side] * 3).reshape(3, -1).T)[:atoms]
    x = (sites + random.uniform(0.25, 0.75, (atoms, 3))) / side @ box
    q = random.uniform(-1, 1, atoms)
    return with_pairs(x, q - q.mean(), box, cutoff)


def joined_pairs(batch: list[Structure]) -> list[mx.array]:
    """The i, j and shifts of the whole batch."""
    firsts = np.cumsum([0, *(len(s.charges) for s in batch[:-1])])
    i, j = np.concatenate([s.pairs + first for s, first in zip(batch, firsts, strict=True)]).T
    shifts = np.concatenate([np.round(s.offsets @ np.linalg.inv(s.box)) for s in batch])
    return [to_device(a, np.int32) for a in (i, j, shifts)]


def liquid(dhfr: Path | None, molecules: int) -> tuple[Structure, np.ndarray]:
    """In nm, with its exclusions."""
    if dhfr:
        loaded = mlx_md.read_input(dhfr, forcefield=["amber99sb.xml", "tip3p.xml"])
        system = loaded.system
        found = with_pairs(loaded.positions, system.nonbonded.charges, np.asarray(system.box), 0.9)
        return found, np.asarray(system.nonbonded.exclusions)
    random, side = np.random.default_rng(0), math.ceil(molecules ** (1 / 3))
    edge = (molecules / 33) ** (1 / 3)
    sites = random.permutation(np.indices([side] * 3).reshape(3, -1).T)[:molecules] * edge / side
    shape = np.array([[0, 0, 0], [0.0757, 0.0586, 0], [-0.0757, 0.0586, 0]])
    x = sites[:, None] + shape @ Rotation.from_quat(random.normal(size=(molecules, 4))).as_matrix()
    bonds = 3 * np.arange(molecules)[:, None, None] + [[0, 1], [0, 2], [1, 2]]
    q = np.tile([-0.834, 0.417, 0.417], molecules)
    return with_pairs(x.reshape(-1, 3), q, edge * np.eye(3), 0.9), bonds.reshape(-1, 2)


def calculator(method: type, alpha: float, kind: dict[str, Any], **settings: float) -> Any:
    return method(torchpme.CoulombPotential(smearing=1 / (alpha * 2**0.5)), **settings).to(**kind)


def torch_energy(
    method: Any, x: Any, q: Any, box: Any, pairs: Any, offsets: Any, **more: Any
) -> Any:
    vectors = x.index_select(0, pairs[:, 1]) - x.index_select(0, pairs[:, 0]) + offsets
    return (method(q[:, None], box, x, pairs, vectors.norm(dim=1), **more)[:, 0] * q).sum()


def torch_training(energies: Callable[[Any, Any], Any], x: Any, q: Any, learn: bool = True) -> Step:
    def step() -> Any:
        moving, learned = x.detach().requires_grad_(), q.detach().requires_grad_()
        found = energies(moving, learned)
        (slope,) = torch.autograd.grad(found.sum(), moving, create_graph=learn)
        if learn:
            torch.autograd.grad(found.square().sum() + slope.square().sum(), learned)[
                0
            ].sum().item()
        return -slope.detach()

    return step


def one_by_one(
    method: Any, batch: list[Structure], kind: dict[str, Any], learn: bool = True
) -> Step:
    each, sizes = [s.tensors(kind) for s in batch], [len(s.charges) for s in batch]

    def energies(x: Any, q: Any) -> Any:
        parts = zip(x.split(sizes), q.split(sizes), each, strict=True)
        return torch.stack([torch_energy(method, x, q, *s[2:]) for x, q, s in parts])

    return torch_training(energies, *(torch.cat([s[k] for s in each]) for k in range(2)), learn)


def padded_together(method: Any, batch: list[Structure]) -> Step:
    """torch-pme's own way to take a batch, which is for its Ewald sum alone."""
    pad = functools.partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
    each = [s.tensors(SINGLE) for s in batch]
    x, q, box, pairs, offsets = (pad(list(column)) for column in zip(*each, strict=True))
    real, listed = (
        pad([torch.ones_like(s[k][:, 0], dtype=torch.bool) for s in each]) for k in (0, 3)
    )
    offsets[~listed] = 1
    waves = torchpme.lib.compute_batched_kvectors(method.lr_wavelength, box)

    @torch.vmap
    def energies(*given: Any) -> Any:
        masks = dict(zip(("node_mask", "pair_mask", "kvectors"), given[5:], strict=True))
        return torch_energy(method, *given[:5], **masks)

    step = torch_training(
        lambda x, q: energies(x, q, box, pairs, offsets, real, listed, waves), x, q
    )
    return functools.partial(_real_rows, step, real.flatten().nonzero()[:, 0])


def _real_rows(step: Step, rows: Any) -> Any:
    return step().flatten(0, 1)[rows]


def finished(function: Callable[..., Any], *arrays: mx.array) -> Step:
    def step() -> mx.array:
        results = function(*arrays)
        mx.eval(results)
        return results[0]

    return step


def variants(name: str, function: Callable[..., Any], *arrays: mx.array) -> dict[str, Step]:
    compiled = {f"{name}, compiled": finished(mx.compile(function), *arrays)} if ON_GPU else {}
    return compiled | {name: finished(function, *arrays)}


class Race:
    """Errors against `reference`, and times."""

    def __init__(self, title: str, reference: Any, ours: dict[str, Step]) -> None:
        print(f"\n{title}", flush=True)
        self.reference, self.ours = reference.cpu().numpy(), ours
        self.theirs: dict[str, Step] = {}
        self.errors = {name: self.error(step) for name, step in ours.items()}
        self.allowed = SLACK * max(self.errors.values())

    def error(self, step: Step) -> float:
        forces = step()
        forces = to_host(forces) if isinstance(forces, mx.array) else forces.cpu().numpy()
        return float(np.linalg.norm(forces - self.reference) / np.linalg.norm(self.reference))

    def enter(self, name: str, step: Step) -> bool:
        """Take a method of torch-pme into the race, if it is accurate enough."""
        self.errors[name] = self.error(step)
        if self.errors[name] <= self.allowed:
            self.theirs[name] = step
        return name in self.theirs

    def run(self, rounds: int) -> None:
        steps = self.ours | self.theirs
        best = dict.fromkeys(steps, math.inf)
        for _, (name, step) in itertools.product(range(rounds), steps.items()):
            until = time.perf_counter() + 0.03
            while (start := time.perf_counter()) < until:
                step()
                best[name] = min(best[name], time.perf_counter() - start)
        quickest = min(best[name] for name in self.theirs)
        for name, seconds in best.items():
            who, gain = "torch-pme", ""
            if name in self.ours:
                who, gain = "mlx-pme", f"  {quickest / seconds:.1f} times as fast"
            print(
                f"  {who:10}{name:34}{1e3 * seconds:9.2f} ms  error {self.errors[name]:.1e}{gain}"
            )
        met = quickest >= TARGET * max(best[name] for name in self.ours)
        print(f"  each {TARGET} times as fast: {'yes' if met else 'NO'}", flush=True)


def training(options: argparse.Namespace) -> Race:
    random, cutoff = np.random.default_rng(options.seed), options.cutoff
    sizes = random.integers(50, 201, 2 if options.trial else 32)
    batch = [crystal(random, atoms, cutoff) for atoms in sizes]
    boxes = np.stack([s.box for s in batch])
    pme = PME.from_tolerance(boxes, cutoff, options.tolerance)

    def step(x: mx.array, q: mx.array, box: mx.array, members: mx.array, *pairs: mx.array) -> Any:
        def energy(x: mx.array, q: mx.array) -> Any:
            energies = pme.energy(x, q, box, pairs or None, batch=members)
            return energies.sum(), energies

        def loss(q: mx.array) -> Any:
            (_, energies), slope = mx.value_and_grad(energy)(x, q)
            return mx.square(energies).sum() + mx.square(slope).sum(), -slope

        (_, forces), by_charges = mx.value_and_grad(loss)(q)
        return forces, by_charges

    x, q = (to_device(np.concatenate([s[k] for s in batch])) for k in range(2))
    members = to_device(np.repeat(np.arange(len(sizes)), sizes), np.int32)
    arrays = x, q, to_device(boxes), members
    ours = variants("energy", step, *arrays)
    if not ON_GPU:
        ours[PLAIN] = finished(mx.compile(step), *arrays, *joined_pairs(batch))
        start = time.perf_counter()
        ours[PLAIN]()
        print(f"\nThe first compiled training step took {time.perf_counter() - start:.0f} s")
    exact = calculator(torchpme.EwaldCalculator, 3.9 / cutoff, EXACT, lr_wavelength=cutoff / 10)
    race = Race(
        f"A training step on {len(sizes)} structures of {sizes.min()} to {sizes.max()} atoms",
        one_by_one(exact, batch, EXACT, learn=False)(),
        ours,
    )
    for wavelength in 0.7 / pme.alpha * 0.95 ** np.arange(20):
        ewald = calculator(torchpme.EwaldCalculator, pme.alpha, SINGLE, lr_wavelength=wavelength)
        name = f"Ewald to {wavelength:.2f} A"
        if race.enter(f"{name}, in a loop", one_by_one(ewald, batch, SINGLE)):
            race.enter(f"{name}, under vmap", padded_together(ewald, batch))
            break
    for spacing in 0.6 / pme.alpha * 0.7 ** np.arange(3):
        mesh = {"mesh_spacing": spacing, "interpolation_nodes": 5}
        p3m = calculator(torchpme.P3MCalculator, pme.alpha, SINGLE, **mesh)
        if race.enter(f"P3M at {spacing:.2f} A, in a loop", one_by_one(p3m, batch, SINGLE)):
            break
    return race


def torch_forces(
    method: type, order: int, size: int, alpha: float, s: list[Any], excluded: Any
) -> Step:
    x, q, box, pairs, offsets = s
    # torch-pme takes a spacing, and rounds 2 L / spacing + 1 up to a power of two.
    spacing = 2 * float(box.norm(dim=1).max()) / (size - 2)
    kind = {"device": x.device, "dtype": x.dtype}
    made = calculator(method, alpha, kind, mesh_spacing=spacing, interpolation_nodes=order)
    i, j = torch.tensor(excluded, device=x.device, dtype=torch.int64).T

    def step() -> Any:
        moving = x.detach().requires_grad_()
        energy = torch_energy(made, moving, q, box, pairs, offsets)
        d = moving.index_select(0, j) - moving.index_select(0, i)
        d = d - (d / box.diag()).round() * box.diag()
        energy = energy - (q[i] * q[j] / d.norm(dim=1)).sum()
        forces = -torch.autograd.grad(energy, moving)[0]
        forces[0, 0].item()
        return forces

    return step


def power_of_two(pme: PME) -> int:
    return 1 << (max(pme.grid) - 1).bit_length()


def on_meshes(
    title: str, s: Structure, excluded: Any, pme: PME, exact_alpha: float, ours: dict[str, Step]
) -> Race:
    size, single = power_of_two(pme), s.tensors(SINGLE)
    exact = torch_forces(
        torchpme.PMECalculator, 7, 2 * size, exact_alpha, s.tensors(EXACT), excluded
    )
    race = Race(title, exact(), ours)
    for order in 4, 5:
        for n in size // 2, size, 2 * size:
            step = torch_forces(torchpme.P3MCalculator, order, n, pme.alpha, single, excluded)
            if race.enter(f"P3M of order {order} on {n}^3", step):
                break
    return race


def whole(options: argparse.Namespace) -> Race:
    s, excluded = liquid(options.dhfr, 300 if options.trial else 7853)
    pme, pairs = PME.from_tolerance(s.box, 0.9), to_device(excluded, np.int32)

    def by_gradient(x: mx.array, q: mx.array, box: mx.array) -> Any:
        energy, slope = mx.value_and_grad(pme.energy)(x, q, box, None, pairs)
        return -slope, energy

    def by_compute(x: mx.array, q: mx.array, box: mx.array) -> Any:
        result = pme.compute(x, q, box, exclusions=pairs)
        return result.forces, result.energy

    arrays = [to_device(a) for a in s[:3]]
    ours = variants("grad of energy", by_gradient, *arrays)
    ours["compute"] = finished(by_compute, *arrays)
    title = f"The whole sum of {len(s.charges):,} atoms of {'DHFR' if options.dhfr else 'water'}"
    return on_meshes(title, s, excluded, pme, 3.7 / 0.9, ours)


def reciprocal(options: argparse.Namespace) -> Race:
    s, excluded = liquid(options.dhfr, 300 if options.trial else 7853)
    s, pme = s._replace(pairs=s.pairs[:0], offsets=s.offsets[:0]), PME.from_tolerance(s.box, 0.9)
    x, q = (to_device(a) for a in s[:2])
    # torch-pme's meshes are powers of two. On the same one, the errors are about equal.
    finer = PME(pme.alpha, [power_of_two(pme)] * 3, 0.9)
    ours = {"reciprocal": finished(lambda: [finer.reciprocal(x, q, s.box).forces])}
    return on_meshes(f"The mesh part of {len(q):,} atoms", s, excluded[:0], pme, pme.alpha, ours)


def main() -> None:
    questions = {"training": training, "whole": whole, "reciprocal": reciprocal}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("questions", nargs="*", metavar="QUESTION", help=", ".join(questions))
    parser.add_argument("--dhfr", type=Path, help="the PDB file of DHFR in water")
    parser.add_argument("--trial", action="store_true", help="tiny systems, and one round")
    parser.add_argument("--seed", type=int, default=0, help="of the structures to train on")
    parser.add_argument("--cutoff", type=float, default=5.0, help="for training, in angstrom")
    parser.add_argument("--tolerance", type=float, default=1e-4, help="for training")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.questions) - set(questions):
        parser.error(f"no such question: {', '.join(unknown)}")
    device = mx.device_info().get("device_name", DEVICE)
    print(f"{device}, torch {torch.__version__}, torch-pme {torchpme.__version__}")
    for name in options.questions or ("training", "whole"):
        start = time.perf_counter()
        questions[name](options).run(1 if options.trial else options.rounds)
        print(f"  ({time.perf_counter() - start:.0f} s in all)", flush=True)


if __name__ == "__main__":
    main()

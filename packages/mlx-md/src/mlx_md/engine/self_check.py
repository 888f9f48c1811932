"""The kernels of the engine against plain MLX, on a small box of rigid molecules.

The pair and update kernels are built anew for each kind of system, so a simulation checks the
variant that it will launch.
"""

import functools
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from mlx_constraints import Constraints
from mlx_neighbor import Exclusions

from .. import _simt
from .._simt.route import Comparison
from ..integrators import langevin_middle
from ..protocols import ConstraintSolver, Libraries
from ..restraints import RestraintForce
from ..state import Machinery, State
from ..system import System, TabulatedLennardJones
from .forces import Evaluation, ForceField, Inputs
from .frame import Frame, Molecules, Settings, clock, new_frame
from .lists import ListMaker
from .noise import gaussian
from .sample_liquid import COUPLED, Variant, sample_liquid
from .screening import mesh_polynomials
from .status import Status, summarizer
from .transform import Transform
from .update import Updater
from .volume_move import Side, decide_plain, decide_with_kernels, first_tally, scaled

LIMIT = 1e-4

# What `mlx-md check` compares: between them, every branch of the two kernels.
VARIANTS = {
    "water": Variant(),
    "tabulated, SHAKE": Variant(tabulated=True, kinds=(0, 1, 2, 3, 4, 5)),
    "switched, coupled": Variant(switch=0.7, kinds=(0, COUPLED)),
    "tabulated, switched": Variant(cutoff=1.2, switch=1.0, tabulated=True),
}


class Sample(NamedTuple):
    field: ForceField
    frame: Frame
    inputs: Inputs
    positions: np.ndarray


def variant_of(system: System, constraints: ConstraintSolver, alpha: float) -> Variant:
    nonbonded = system.nonbonded
    mesh_polynomials(alpha, nonbonded.cutoff)  # an alpha that it refuses is no fault of a kernel
    kinds: tuple[int, ...] = (0, COUPLED)
    if isinstance(constraints, Constraints) and constraints.clusters.complete:
        present = constraints.clusters.kinds
        kinds = tuple(range(min(int(present.min()), 1), max(int(present.max()), 1) + 1))
    # In a narrower range, rounding alone would show.
    switch = nonbonded.switch and min(nonbonded.switch, 0.97 * nonbonded.cutoff)
    tabulated = isinstance(nonbonded.lennard_jones, TabulatedLennardJones)
    return Variant(nonbonded.cutoff, switch, alpha, tabulated, kinds)


@functools.cache
def step_route(variant: Variant) -> _simt.Route:
    return _simt.Route("mlx-md", functools.partial(compare_step, variant))


@functools.cache
def impulse_route(variant: Variant) -> _simt.Route:
    return _simt.Route("mlx-md's pressure", functools.partial(compare_impulse, variant))


def compare_step(variant: Variant) -> Comparison:
    """The pair forces, and a Langevin step with its constraints."""
    fused, plain = (_step(variant, kernels) for kernels in (True, False))
    # The routes cut the energies into different shares, which nearly cancel in their sums.
    ours, theirs = (results.pop("shares").astype(np.float64) for results in (fused, plain))
    energies = np.abs(ours.sum(0) - theirs.sum(0)).max() / np.abs(theirs).sum(0).max()
    return _compared(fused, plain) | {"pair energies": (float(energies), LIMIT)}


def compare_impulse(variant: Variant) -> Comparison:
    """The part of the pressure that comes from pairs at the cutoff."""
    results = []
    for kernels in True, False:
        field, frame, inputs, positions = _sample(variant, kernels)
        if kernels:
            forces = field.pairs.impulse(inputs.lists.pairs, frame).forces
            forces = field.pairs.to_atoms(inputs.lists.pairs, forces)
        else:
            forces = _plain_pairs(field, frame, positions, impulse=True).forces[: len(positions)]
        results.append(_simt.to_host(forces))
    # The screened Coulomb energy at the cutoff is a small difference, with few digits.
    error = np.abs(results[0] - results[1]).max() / max(np.abs(results[1]).max(), 0.1)
    return {"cutoff impulse": (float(error), 0.02)}


def compare_others() -> Comparison:
    """The kernels that are the same for every system."""
    return _compared(*(_others(kernels) for kernels in (True, False)))


def _compared(
    fused: dict[str, np.ndarray], plain: dict[str, np.ndarray]
) -> dict[str, tuple[float, float]]:
    return {name: (_simt.disagreement(fused[name], plain[name]), LIMIT) for name in fused}


def _sample(variant: Variant, kernels: bool) -> Sample:
    system, positions = sample_liquid(variant)
    field = ForceField(system, system.box, Libraries(), None, (), kernels)
    exclusions = Exclusions(system.atoms, system.nonbonded.exclusions)
    maker = ListMaker(field, exclusions, Transform(lazy=False))
    maker.prepare(system.box, 0.1 * variant.scale, 100 * system.atoms)
    velocities = np.random.default_rng(1).normal(0, 0.5 * variant.scale, positions.shape)
    ticks = clock(2**32 - 1, 2**40 + 7, 0)
    frame = new_frame(system, positions, 0 * positions, velocities, system.box, ticks)
    frame, lists = maker.build(frame)
    settings = Settings(0.002, 50, 300 * variant.scale**2, restraint=1000)
    return Sample(field, frame, Inputs(lists, settings.on_device(), {}), positions)


def _step(variant: Variant, kernels: bool) -> dict[str, np.ndarray]:
    field, frame, inputs, positions = _sample(variant, kernels)
    system = field.system
    if kernels:
        direct = field.evaluate("direct", frame, inputs, energy=True)
    else:
        direct = _plain_pairs(field, frame, positions)
    updater = Updater(system, Libraries().constraints(system), kernels)
    masses = _simt.to_device(system.masses[:, None])
    state = State(Machinery(field, updater, masses, 2 * system.atoms, kernels), frame, inputs)
    # The mesh and the bonded terms have checks of their own.
    known = {"mesh": 0 * frame.rows, "bonded": 0 * frame.positions}
    state._frame = frame._replace(forces=known if kernels else known | {"direct": direct.forces})
    end = langevin_middle(state)._settled(tick=True)
    assert direct.energies is not None
    moves = end.positions - frame.positions + end.corrections - frame.corrections
    arrays = {
        "shares": direct.energies,
        "pair forces": state.forces("direct"),
        "update of velocities": end.velocities,
        "update of positions": moves,
        "update of the clock": (end.clock[:2] + 1).astype(mx.float32),
    }
    return {name: _simt.to_host(array) for name, array in arrays.items()}


def _others(kernels: bool) -> dict[str, np.ndarray]:
    field, frame, inputs, positions = _sample(Variant(), kernels)
    system = field.system
    targets = positions + np.random.default_rng(2).normal(0, 0.05, positions.shape)
    restraints = RestraintForce.on([0, 4], system, targets, system.box, kernels)
    summarize = summarizer(Transform(lazy=False), speed_limit=100)
    report = Status(frame, inputs.lists, [], summarize).read()
    arrays = _volume_move(frame, Molecules(system, positions), inputs.settings, kernels) | {
        "restraint forces": restraints.compute(frame, inputs.settings),
        "noise": gaussian(frame.clock, 1, system.atoms, kernels),
    }
    results = {name: _simt.to_host(array) for name, array in arrays.items()}
    return results | {"status": np.array([report.sound, *report.box.ravel()])}


def _volume_move(
    frame: Frame, molecules: Molecules, settings: mx.array, kernels: bool
) -> dict[str, mx.array]:
    """One move that is just accepted, and the same just rejected, with made-up energies."""
    atoms = len(frame.positions)
    tally, rows = first_tally(100), mx.ones((384, 4))
    decide, results = decide_with_kernels if kernels else decide_plain, []
    for log_uniform in -1.2, -0.8:
        proposal = _simt.to_device([0.5, 0.5, 0, 0, 1, 0, 0.4, log_uniform])
        old = frame._replace(rows=rows)
        new = scaled(old, molecules, tally, proposal, kernels)._replace(rows=2 * rows)
        sides = []
        for at, share in (old, 1), (new, 1.007):
            forces = {"direct": rows, "mesh": share * rows, "bonded": share * rows[:atoms]}
            groups = {group: Evaluation(f, f[:, 3:]) for group, f in forces.items()}
            direct = Evaluation(rows, mx.broadcast_to(mx.array([share, share, 0.0, 9]), (48, 4)))
            sides.append(Side(at, groups | {"direct": direct}))
        end, new_tally = decide(
            sides[0], sides[1], tally, proposal, settings, molecules.count, -300.0
        )
        moves = end.positions - old.positions + end.corrections - old.corrections, end.box - old.box
        results += [array.reshape(-1) for array in (*moves, end.rows / 100, new_tally / 100)]
    return {"volume move": mx.concatenate(results)}


def _plain_pairs(
    field: ForceField, frame: Frame, positions: np.ndarray, impulse: bool = False
) -> Evaluation:
    """Over the pairs that a search by brute force finds, and on the CPU."""
    system = field.system
    i, j = np.triu_indices(system.atoms, 1)
    shifts = -np.rint((positions[j] - positions[i]) @ np.linalg.inv(system.box))
    distances = np.linalg.norm(positions[j] - positions[i] + shifts @ system.box, axis=1)
    near = (distances < system.nonbonded.cutoff) & (system.molecules[i] != system.molecules[j])
    mx.eval(frame.rows)
    with mx.stream(mx.cpu):
        pairs = (mx.array(column[near].astype(np.int32)) for column in (i, j, shifts))
        sums = field.pairs.sums(frame.rows, frame.box, *pairs, impulse=impulse)
        mx.eval(sums)
    return Evaluation(sums.forces, sums.energies)

"""The kernels of the engine against plain MLX, on a small box of water."""

from collections.abc import Mapping

import mlx.core as mx
import numpy as np

from mlx_neighbor import Exclusions

from .. import _simt
from ..integrators import langevin_middle
from ..protocols import Libraries
from ..restraints import RestraintForce
from ..state import Machinery, State
from ..system import MixedLennardJones, Nonbonded, System
from .forces import Evaluation, ForceField, Inputs
from .frame import Frame, Molecules, Settings, clock, new_frame
from .lists import ListMaker
from .status import Status, summarizer
from .transform import Transform
from .update import Updater
from .volume_move import Side, decide_plain, decide_with_kernels, first_tally, scaled

CUTOFF = 0.9  # the default, so that most runs reuse the pair kernels built here


def compare() -> Mapping[str, tuple[float, float]]:
    fused, plain = _results(kernels=True), _results(kernels=False)
    # The routes cut the energies into different shares, which nearly cancel in their sums.
    ours, theirs = (results.pop("shares").astype(np.float64) for results in (fused, plain))
    energies = np.abs(ours.sum(0) - theirs.sum(0)).max() / np.abs(theirs).sum(0).max()
    errors = {name: _simt.disagreement(fused[name], plain[name]) for name in fused}
    return {name: (float(e), 1e-4) for name, e in (errors | {"pair energies": energies}).items()}


def _results(kernels: bool) -> dict[str, np.ndarray]:
    system, positions = _waters()
    random, libraries, atoms = np.random.default_rng(1), Libraries(), system.atoms
    molecules = Molecules(system, positions)
    targets = positions + random.normal(0, 0.05, positions.shape)
    restraints = RestraintForce.on([0, 4], system, targets, system.box, kernels)
    field = ForceField(system, system.box, libraries, restraints, (), kernels)
    maker = ListMaker(field, Exclusions(atoms, system.nonbonded.exclusions), Transform(lazy=False))
    maker.prepare(system.box, 0.1, 100 * atoms)
    velocities = random.normal(0, 0.5, positions.shape)
    ticks = clock(2**32 - 1, 2**40 + 7, 0)
    frame = new_frame(system, positions, 0 * positions, velocities, system.box, ticks)
    frame, lists = maker.build(frame)
    inputs = Inputs(lists, Settings(0.002, 50, 300, restraint=1000).on_device(), {})
    if kernels:
        direct = field.evaluate("direct", frame, inputs, energy=True)
    else:
        mx.eval(frame.rows)
        with mx.stream(mx.cpu):
            sums = field.pairs.sums(frame.rows, frame.box, *_pairs(system, positions))
            direct = Evaluation(sums.forces, sums.energies)
            mx.eval(direct)

    updater = Updater(system, libraries.constraints(system), kernels)
    masses = _simt.to_device(system.masses[:, None])
    state = State(Machinery(field, updater, masses, 2 * atoms, kernels), frame, inputs)
    # The mesh and the bonded terms have checks of their own.
    known = {"mesh": 0 * frame.rows, "bonded": 0 * frame.positions}
    state._frame = frame._replace(forces=known if kernels else known | {"direct": direct.forces})
    end = langevin_middle(state)._settled(tick=True)
    report = Status(end, lists, [], summarizer(Transform(lazy=False), speed_limit=100)).read()
    assert direct.energies is not None
    arrays = _volume_move(frame, molecules, inputs.settings, kernels) | {
        "pair forces": state.forces("direct"),
        "restraint forces": state.forces("restraints"),
        "noise": state.noise(),
        "update of velocities": end.velocities,
        "update of positions": (
            end.positions - frame.positions + end.corrections - frame.corrections
        ),
        "update of the clock": (end.clock[:2] + 1).astype(mx.float32),
    }
    return {name: _simt.to_host(array) for name, array in arrays.items()} | {
        "shares": _simt.to_host(direct.energies),
        "status": np.array([report.sound, *report.box.ravel()]),
    }


def _volume_move(
    frame: Frame, molecules: Molecules, settings: mx.array, kernels: bool
) -> dict[str, mx.array]:
    """One move that is just accepted, and the same just rejected, with made-up energies."""
    tally, rows = first_tally(100), mx.ones((384, 4))
    decide, results = decide_with_kernels if kernels else decide_plain, []
    for log_uniform in -1.2, -0.8:
        proposal = _simt.to_device([0.5, 0.5, 0, 0, 1, 0, 0.4, log_uniform])
        old = frame._replace(rows=rows)
        new = scaled(old, molecules, tally, proposal, kernels)._replace(rows=2 * rows)
        sides = []
        for at, share in (old, 1), (new, 1.007):
            forces = {"direct": rows, "mesh": share * rows, "bonded": share * rows[:375]}
            groups = {group: Evaluation(f, f[:, 3:]) for group, f in forces.items()}
            direct = Evaluation(rows, mx.broadcast_to(mx.array([share, share, 0.0, 9]), (48, 4)))
            sides.append(Side(at, groups | {"direct": direct}))
        end, new_tally = decide(
            sides[0], sides[1], tally, proposal, settings, molecules.count, -300.0
        )
        moves = end.positions - old.positions + end.corrections - old.corrections, end.box - old.box
        results += [array.reshape(-1) for array in (*moves, end.rows / 100, new_tally / 100)]
    return {"volume move": mx.concatenate(results)}


def _pairs(system: System, positions: np.ndarray) -> list[mx.array]:
    i, j = np.triu_indices(system.atoms, 1)
    shifts = -np.rint((positions[j] - positions[i]) @ np.linalg.inv(system.box))
    distances = np.linalg.norm(positions[j] - positions[i] + shifts @ system.box, axis=1)
    near = (distances < CUTOFF) & (system.molecules[i] != system.molecules[j])
    return [mx.array(column[near].astype(np.int32)) for column in (i, j, shifts)]


def _waters() -> tuple[System, np.ndarray]:
    """125 rigid waters, so far apart that no force drowns the others."""
    lattice = np.stack(np.meshgrid(*[np.arange(5)] * 3), -1).reshape(-1, 1, 3)
    shape = np.array([[0, 0, 0], [0.09572, 0, 0], [-0.023999, 0.092663, 0]])
    box = np.array([[2.1, 0, 0], [0.1, 2.2, 0], [-0.2, 0.3, 2.3]])
    positions = (lattice / 5 @ box + shape).reshape(-1, 3)
    sides = (3 * np.arange(125)[:, None, None] + [[0, 1], [0, 2], [1, 2]]).reshape(-1, 2)
    pairs = sides.astype(np.int32)
    system = System(
        masses=np.tile([16.0, 1, 1], 125),
        box=box,
        nonbonded=Nonbonded(
            charges=np.tile([-0.834, 0.417, 0.417], 125),
            lennard_jones=MixedLennardJones(np.tile([0.35, 0.1, 0.1], 125), np.full(375, 0.5)),
            exclusions=pairs,
            cutoff=CUTOFF,
        ),
        constraint_pairs=pairs,
        constraint_lengths=np.linalg.norm(positions[pairs[:, 0]] - positions[pairs[:, 1]], axis=1),
        molecules=np.repeat(np.arange(125, dtype=np.int32), 3),
        remove_center_of_mass_motion=False,
    )
    return system, positions

"""One Monte Carlo move of the volume. The device decides, so the host need not wait."""

import hashlib
import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import mlx.core as mx

from .. import _simt
from ..barostat import MonteCarloBarostat
from ..model.units import BAR
from .forces import BUILT_IN, Evaluation, ForceField, Inputs, Lists
from .frame import Frame, Molecules, moved
from .program import thermal_energy

# A move changes ln V by at most this, so that it fits in a list's skin.
LARGEST_MOVE = 0.03
# Each trial makes the next of its kind this much larger or smaller in the logarithm, so that half
# are accepted. The effect on any one move is too small to disturb detailed balance measurably.
ADAPTATION = 0.02

_KERNELS = Path(__file__).parents[1] / "kernels"
_SCALE = _simt.Kernel(_KERNELS / "scale_molecules.h", grain=4096)
_CHANGE = _simt.Kernel(_KERNELS / "energy_change.h")
_DECIDE = _simt.Kernel(
    _KERNELS / "decide_move.h",
    defines={"BAR": BAR, "ADAPTATION": ADAPTATION, "LOG_LARGEST_MOVE": math.log(LARGEST_MOVE)},
    grain=4096,
)


class Side(NamedTuple):
    """The system before the move, or after it."""

    frame: Frame
    groups: dict[str, Evaluation]


def first_tally(atoms: int) -> mx.array:
    """Rows for the two kinds of move: the log of its amplitude, trials, and trials accepted."""
    # The volume of liquid water fluctuates by 0.45 / sqrt(atoms) of itself.
    amplitude = math.log(min(0.6 / math.sqrt(atoms), LARGEST_MOVE))
    return _simt.to_device([[amplitude, 0, 0, 0]] * 2)


class Proposals:
    """The random numbers of moves, laid out as kernels/volume_move.h says."""

    AT_ONCE = 4  # moves for each upload

    def __init__(self, seeds: Sequence[int], stacked: bool) -> None:
        self._stacked = stacked
        self.reseed(seeds)

    def reseed(self, seeds: Sequence[int]) -> None:
        self._seeds = seeds
        self._ready: dict[tuple[MonteCarloBarostat, int], mx.array] = {}

    def at(self, barostat: MonteCarloBarostat, step: int) -> mx.array:
        if (barostat, step) not in self._ready:
            steps = [step + k * barostat.every for k in range(self.AT_ONCE)]
            words = [[_proposal(barostat, seed, n) for n in steps] for seed in self._seeds]
            each = [_simt.to_device(own, wait=False) for own in words]
            moves = mx.stack(each, axis=1) if self._stacked else each[0]
            self._ready = {(barostat, n): move for n, move in zip(steps, moves, strict=True)}
        return self._ready[barostat, step]


def _proposal(barostat: MonteCarloBarostat, seed: int, step: int) -> list[float]:
    digest = hashlib.blake2b(struct.pack("<QQ", seed, step), digest_size=24, person=b"barostat")
    kind, size, uniform = ((word >> 11) / 2**53 for word in struct.unpack("<3Q", digest.digest()))
    second = barostat.semi_isotropic and kind < 0.5
    axes = [0.0, 0, 1] if second else [0.5, 0.5, 0] if barostat.semi_isotropic else [1 / 3] * 3
    return [*axes, 0, second, 0, 2 * size - 1, math.log1p(-uniform)]


def try_volume_move(
    field: ForceField,
    molecules: Molecules,
    frame: Frame,
    inputs: Inputs,
    tally: mx.array,
    proposal: mx.array,
) -> tuple[Frame, Lists, mx.array, list[mx.array]]:
    """The frame and lists after the decision, the new tally, and the wear of both evaluations."""
    trial = scaled(frame, molecules, tally, proposal, field.kernels)
    lists = inputs.lists._replace(pairs=field.pairs.in_box(inputs.lists.pairs, trial.box))
    old, new = (
        Side(at, {group: field.evaluate(group, at, given, energy=True) for group in field.groups})
        for at, given in [
            (frame, inputs),
            (field.packed(trial, lists), inputs._replace(lists=lists)),
        ]
    )
    over_volume = field.dispersion + field.background
    decide = decide_with_kernels if field.kernels else decide_plain
    frame, tally = decide(old, new, tally, proposal, inputs.settings, molecules.count, over_volume)
    lists = lists._replace(pairs=field.pairs.in_box(lists.pairs, frame.box))
    wears = [side.groups["direct"].wear for side in (old, new)]
    return frame, lists, tally, [wear for wear in wears if wear is not None]


def scaled(
    frame: Frame, molecules: Molecules, tally: mx.array, proposal: mx.array, kernels: bool
) -> Frame:
    if not kernels:
        scale = mx.exp(_growth(tally, proposal) * proposal[:4])
        shift = frame.positions[molecules.anchors_on_device] * (scale - 1)
        return moved(frame, shift)._replace(box=frame.box * scale[:3])
    positions, corrections, box = _SCALE(
        len(frame.positions),
        **frame._asdict(),
        anchors=molecules.anchors_on_device,
        proposal=proposal,
        tally=tally,
        new_positions=frame.positions.shape,
        new_corrections=frame.positions.shape,
        new_box=(3, 3),
    )
    return frame._replace(positions=positions, corrections=corrections, box=box, forces={})


def decide_plain(
    old: Side,
    new: Side,
    tally: mx.array,
    proposal: mx.array,
    settings: mx.array,
    molecules: int,
    over_volume: float,
) -> tuple[Frame, mx.array]:
    """Chow and Ferguson, Comput. Phys. Commun. 91, 283 (1995), with moves uniform in ln V."""
    growth, (a, b, c) = _growth(tally, proposal), old.frame.box
    volume = mx.abs((mx.linalg.cross(a, b) * c).sum())
    work = sum(_change(old, new, group) for group in old.groups)
    work += over_volume / volume * mx.expm1(-growth) + BAR * settings[5, ...] * volume * mx.expm1(
        growth
    )
    kt = thermal_energy(settings, old.frame.clock)
    accepted = proposal[7, ...] < (molecules + 1) * growth - work / kt  # false for NaN
    chosen = {
        name: mx.where(accepted, getattr(new.frame, name), getattr(old.frame, name))
        for name in ("positions", "corrections", "rows", "box")
    }
    outcome = mx.where(accepted, mx.array([ADAPTATION, 1, 1, 0]), mx.array([-ADAPTATION, 1, 0, 0]))
    tally = tally + (mx.arange(2)[:, None] == proposal[4, ...]) * outcome
    limits = mx.array([math.log(LARGEST_MOVE), math.inf, math.inf, 0])
    return old.frame._replace(**chosen, forces={}), mx.minimum(tally, limits)


def decide_with_kernels(
    old: Side,
    new: Side,
    tally: mx.array,
    proposal: mx.array,
    settings: mx.array,
    molecules: int,
    over_volume: float,
) -> tuple[Frame, mx.array]:
    """Also keeps the forces of the chosen side, which spares the next step an evaluation."""
    arrays: dict[str, object] = {}
    for prefix, (frame, groups) in ("old", old), ("new", new):
        arrays |= {f"{prefix}_{name}": array for name, array in frame._asdict().items()}
        arrays |= {f"{prefix}_{group}": groups[group].forces for group in BUILT_IN}
    atoms, slots = len(old.frame.positions), len(old.frame.rows)
    before, after = old.groups["direct"].energies, new.groups["direct"].energies
    stride = _simt.lanes() if _simt.backend() == "host" else 32 * min(-(-slots // 128), 1024)
    (change,) = _CHANGE(
        stride,
        **arrays | {"old_direct": before, "new_direct": after},
        change=(8,),
        blocks=slots // 8,
        slots=slots,
        atoms=atoms,
        stride=stride,
    )
    positions, corrections, rows, direct, mesh, bonded, box, tally = _DECIDE(
        slots,
        **arrays,
        change=sum((_change(old, new, g) for g in old.groups if g not in BUILT_IN), change),
        proposal=proposal,
        old_tally=tally,
        settings=settings,
        clock=old.frame.clock,
        **dict.fromkeys(["positions", "corrections", "bonded"], (atoms, 4)),
        **dict.fromkeys(["rows", "direct", "mesh"], (slots, 4)),
        box=(3, 3),
        tally=(2, 4),
        atoms=atoms,
        molecules=molecules,
        over_volume=over_volume,
    )
    forces = {"direct": direct, "mesh": mesh, "bonded": bonded}
    frame = old.frame._replace(positions=positions, corrections=corrections, rows=rows, box=box)
    return frame._replace(forces=forces), tally


def _growth(tally: mx.array, proposal: mx.array) -> mx.array:
    return mx.exp(mx.where(proposal[4, ...] == 0, tally[0, 0], tally[1, 0])) * proposal[6, ...]


def _change(old: Side, new: Side, group: str) -> mx.array:
    before, after = old.groups[group].energies, new.groups[group].energies
    assert before is not None
    assert after is not None
    return (after - before)[:, :3].sum()

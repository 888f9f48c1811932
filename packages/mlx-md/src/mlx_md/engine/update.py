"""Applies a run of parts to a frame, in one launch where the constraints allow it."""

import functools
from collections.abc import Sequence
from pathlib import Path

import mlx.core as mx
import numpy as np

import mlx_constraints
import mlx_neighbor

from .. import _simt
from ..protocols import CONSTRAINT_TOLERANCE, ConstraintSolver
from ..system import System
from .frame import Frame
from .program import Part, run_plain

UNUSED = (8,)  # the shape of an output that a variant does not write


class Updater:
    """Constraints that form small clusters are fused in. Any others interrupt the run of parts."""

    def __init__(self, system: System, constraints: ConstraintSolver, kernels: bool) -> None:
        self.constraints, self._kernels = constraints, kernels
        masses = system.masses
        inverse = np.divide(1, masses, out=np.zeros_like(masses), where=masses > 0)
        self.inverse_masses = _simt.to_device(inverse[:, None])
        ours = (
            constraints.clusters if isinstance(constraints, mlx_constraints.Constraints) else None
        )
        self._fused = kernels and ours is not None and ours.complete
        if ours is None or not self._fused:
            ours = mlx_constraints.Constraints(np.empty((0, 2), int), [], masses).clusters
        self._kinds = min(int(ours.kinds.min()), 1), max(int(ours.kinds.max()), 1)
        self._clusters = {
            "kinds": _simt.to_device(ours.kinds, np.int32),
            "atoms": _simt.to_device(ours.atoms, np.int32),
            "parameters": _simt.to_device(ours.parameters),
        }

    def apply(
        self,
        parts: Sequence[Part],
        frame: Frame,
        settings: mx.array,
        places: mx.array,
        faults: list[mx.array],
        *,
        pack: bool,
        tick: bool,
    ) -> Frame:
        """Every drift must have been constrained. A solver's status is added to `faults`."""
        run: list[Part] = []
        for part in parts:
            if self._fused or not part.kind.startswith("constrain"):
                run.append(part)
                continue
            frame, drifted = self._run(run, frame, settings, places, pack=False, tick=False)
            at = frame.positions, frame.corrections
            if part.kind == "constrain_positions":
                solved, status = self.constraints.solve(*at, drifted, None)
                run = [Part("move", part.fraction, by_atom=(drifted, solved))]
            else:
                velocities, status = self.constraints.solve_velocities(*at, frame.velocities, None)
                frame, run = frame._replace(velocities=velocities), []
            faults.append(status)
        return self._run(run, frame, settings, places, pack=pack, tick=tick)[0]

    def _run(
        self,
        parts: list[Part],
        frame: Frame,
        settings: mx.array,
        places: mx.array,
        pack: bool,
        tick: bool,
    ) -> tuple[Frame, mx.array]:
        if not self._kernels:
            return run_plain(parts, frame, settings, self.inverse_masses, tick)
        arrays: dict[str, mx.array] = {}
        program = tuple(_line(part, arrays) for part in parts)
        moves = any(part.kind in ("constrain_positions", "move") for part in parts)
        is_open = not (self._fused or pack or tick)
        atoms, slots, clusters = len(frame.positions), len(places), len(self._clusters["kinds"])
        kernel = _kernel(program, tuple(arrays), self._kinds, moves, pack, is_open, tick)
        positions, corrections, velocities, rows, clock = kernel(
            clusters + pack * (slots - atoms),
            **arrays,
            **self._clusters,
            positions=frame.positions,
            corrections=frame.corrections,
            velocities=frame.velocities,
            clock=frame.clock,
            box=frame.box,
            settings=settings,
            places=places,
            new_positions=(atoms, 4) if moves else UNUSED,
            new_corrections=(atoms, 4) if moves else UNUSED,
            new_velocities=(atoms, 4),
            rows=(slots, 4) if pack else (atoms, 4) if is_open else UNUSED,
            new_clock=(8,),
            clusters=clusters,
            count=atoms,
            slots=slots,
            tolerance=CONSTRAINT_TOLERANCE,
        )
        if moves:
            frame = frame._replace(positions=positions, corrections=corrections, forces={})
        frame = frame._replace(
            velocities=velocities,
            rows=rows if pack else frame.rows,
            clock=clock if tick else frame.clock,
        )
        return frame, rows


def _line(part: Part, arrays: dict[str, mx.array]) -> str:
    """The part in the macros of kernels/update.h. Its arrays get names in `arrays`."""
    reads = []
    for macro, given in ("BY_ATOM", part.by_atom), ("BY_SLOT", part.by_slot):
        for array in given:
            name = next((n for n, known in arrays.items() if known is array), f"array{len(arrays)}")
            arrays[name] = array
            reads.append(f"{macro}({name})")
    fraction = f"({part.fraction:.9e}f)"
    arguments = {
        "kick": [fraction, " + ".join(reads)],
        "thermalize": [fraction, str(part.purpose)],
        "constrain_velocities": [],
    }.get(part.kind, [fraction, *reads])
    return f"  {part.kind.upper()}({', '.join(arguments)})\n"


@functools.cache
def _kernel(
    program: tuple[str, ...],
    arrays: tuple[str, ...],
    kinds: tuple[int, int],
    moves: bool,
    packs: bool,
    is_open: bool,
    ticks: bool,
) -> _simt.Kernel:
    return _simt.Kernel(
        Path(__file__).parents[1] / "kernels" / "update.h",
        defines={
            "SMALLEST": kinds[0],
            "LARGEST": kinds[1],
            "MOVES": moves,
            "PACKS": packs,
            "OPEN": is_open,
            "TICKS": ticks,
            "ARGUMENTS": "".join(f"{name}, " for name in arrays),
        },
        fragments={
            "constraints": mlx_constraints.FRAGMENT,
            "schedule": mlx_neighbor.SCHEDULE_FRAGMENT,
            "inputs": "".join(f"IN(float) {name}, " for name in arrays),
            "program": "".join(program),
        },
        members=1,  # a small system has few spans, and they should spread over the whole GPU
    )

"""Applies a run of parts to a snapshot, in one launch where the constraints allow it."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

import mlx_constraints
import mlx_neighbor

from .. import _simt
from ..forces.interface import Lists
from ..forces.libraries import CONSTRAINT_TOLERANCE, ConstraintSolver
from ..system import System
from .program import Part, run_plain
from .snapshot import Snapshot

# Each output adds to the cost of a launch, so a variant declares only those that it writes.
OUTPUTS = {
    "positions": "float",
    "corrections": "float",
    "velocities": "float",
    "rows": "float",
    "clock": "int",
}

# A kick has room for so many more forces by atom, so that adding a bias compiles no new variant.
FURTHER = 3
# The arrays of forces that one launch can read. The rest of its buffers are the kernel's own ten
# inputs, those further ones, its outputs, its scalars, and a solver's status.
MOST_ARRAYS = _simt.MAX_BUFFERS - 10 - FURTHER - len(OUTPUTS) - 1 - 1

_MOVING = "constrain_positions", "move", "place"
_KEEP_DIRECTIONS = "note", "drift", "thermalize"  # of the impulses that came before them


class Ending(NamedTuple):
    packs: bool = False  # the positions by slot are brought up to date
    opens: bool = False  # a drift is left for a solver outside to constrain
    ticks: bool = False  # the step is over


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
        # A subclass may have solves of its own, which take no factors.
        self._ours = constraints if type(constraints) is mlx_constraints.Constraints else None
        self.side_by_side = self._ours is not None and _simt.backend() != "host"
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
        snapshot: Snapshot,
        settings: mx.array,
        lists: Lists,
        packs: bool,
        ends_step: bool,
    ) -> Snapshot:
        """Every drift must have been constrained."""
        if not ends_step and all(part.kind == "set_velocities" for part in parts):
            # That is not worth compiling a kernel for.
            return run_plain(parts, snapshot, settings, self.inverse_masses, False)[0]
        run: list[Part] = []
        places = lists.schedule.places if lists.schedule else snapshot.by_slot
        factored_at, shared = None, dict[str, Any]()
        before: tuple[mx.array, ...] = ()  # the drift that a move ends, unless `run` has it
        unprojected: tuple[Snapshot, list[Part]] | None = None  # a start, and the parts from there
        for part in parts:
            if self._fused or not part.kind.startswith("constrain"):
                run.append(part)
                continue
            opens = part.kind == "constrain_positions"
            if opens and unprojected and all(each.kind in _KEEP_DIRECTIONS for each in run):
                start, earlier = unprojected
                drifted = self._unconstrained_drift(earlier + run, start, settings, places)
                unprojected, before = None, ()
            else:
                stays = not (opens or any(each.kind in _MOVING for each in run))
                unprojected = (snapshot, run.copy()) if stays and self.side_by_side else None
                if opens or any(each.kind != "note" for each in run):
                    ending = Ending(opens=opens)
                    snapshot, drifted = self._run(run, snapshot, settings, places, ending)
                    run, before = [], (drifted,)
            at = snapshot.near_box, snapshot.corrections
            if self._ours and factored_at is not snapshot.near_box:
                factored_at, shared = snapshot.near_box, {"factors": self._ours.factored(*at)}
            if opens:
                solved, status = self.constraints.solve(*at, drifted, None, **shared)
                run.append(Part("move", part.fraction, by_atom=(*before, solved)))
            else:
                velocities, status = self.constraints.solve_velocities(
                    *at, snapshot.velocities, None, **shared
                )
                snapshot = snapshot._replace(velocities=velocities)
            run.append(Part("note", status=status))
        return self._run(run, snapshot, settings, places, Ending(packs=packs, ticks=ends_step))[0]

    def _unconstrained_drift(
        self, parts: list[Part], start: Snapshot, settings: mx.array, places: mx.array
    ) -> mx.array:
        """The drift after `parts`, with no solve of the velocities on the way.

        Velocities and positions are solved by impulses along the same bonds. So the constrained
        positions are the same without the first solve, and a GPU can do both at once.
        """
        free = [part for part in parts if part.kind != "note"]
        return self._run(free, start, settings, places, Ending(opens=True))[1]

    def _run(
        self,
        parts: list[Part],
        snapshot: Snapshot,
        settings: mx.array,
        places: mx.array,
        ending: Ending,
    ) -> tuple[Snapshot, mx.array]:
        """The snapshot after `parts`, and if the ending opens, the drift that is not yet in it."""
        if not self._kernels:
            return run_plain(parts, snapshot, settings, self.inverse_masses, ending.ticks)
        arrays: dict[str, mx.array] = {}
        further = next((p.by_atom[1 : 1 + FURTHER] for p in parts if p.kind == "kick"), ())
        program = tuple(_line(part, arrays, further) for part in parts)
        padded = *further, *[snapshot.velocities] * (FURTHER - len(further))
        arrays |= {f"further{k}": array for k, array in enumerate(padded)}
        moves = any(part.kind in _MOVING for part in parts)
        atoms, slots, clusters = len(snapshot.near_box), len(places), len(self._clusters["kinds"])
        shapes: dict[str, tuple[int, ...]] = {"velocities": (atoms, 4)}
        shapes |= {"positions": (atoms, 4), "corrections": (atoms, 4)} if moves else {}
        shapes |= (
            {"rows": (slots if ending.packs else atoms, 4)} if ending.packs or ending.opens else {}
        )
        shapes |= {"clock": (8,)} if ending.ticks else {}
        inputs = tuple(
            (name, "int" if a.dtype == mx.int32 else "float") for name, a in arrays.items()
        )
        outputs = _kernel(program, inputs, tuple(shapes), self._kinds, ending)(
            clusters + ending.packs * (slots - atoms),
            **arrays,
            **self._clusters,
            positions=snapshot.near_box,
            corrections=snapshot.corrections,
            velocities=snapshot.velocities,
            clock=snapshot.clock,
            box=snapshot.box,
            **{f"new_{name}": shape for name, shape in shapes.items()},
            settings=settings,
            places=places,
            clusters=clusters,
            count=atoms,
            further=len(further),
            slots=slots,
            tolerance=CONSTRAINT_TOLERANCE,
        )
        names = ({"positions": "near_box", "rows": "by_slot"}.get(name, name) for name in shapes)
        changes: dict[str, Any] = dict(zip(names, outputs, strict=True))
        drifted = changes.pop("by_slot") if ending.opens else snapshot.by_slot
        if moves:
            changes |= {"forces": {}, "energies": {}}
        return snapshot._replace(**changes), drifted


def _line(part: Part, arrays: dict[str, mx.array], further: Sequence[mx.array]) -> str:
    """The part in the macros of kernels/update.h. Its arrays get names in `arrays`."""
    if part.status is not None:
        arrays[name := f"array{len(arrays)}"] = part.status
        return f"  NOTE({name}, {part.status.size})\n"
    reads, by_atom = [], part.by_atom
    own_further = by_atom[1 : 1 + FURTHER]
    if part.kind == "kick" and list(map(id, own_further)) == list(map(id, further)):
        reads, by_atom = ["FURTHER"], by_atom[:1] + by_atom[1 + FURTHER :]
    for macro, given in (
        ("BY_ATOM", by_atom),
        ("BY_SLOT", part.by_slot),
        ("VECTOR", part.vectors),
    ):
        for array in given:
            name = next((n for n, known in arrays.items() if known is array), f"array{len(arrays)}")
            arrays[name] = array
            reads.append(f"{macro}({name})")
    fraction = f"({part.fraction:.9e}f)"
    arguments = {
        "kick": [fraction, " + ".join(reads)],
        "thermalize": [fraction, str(part.purpose)],
        "constrain_velocities": [],
        "set_velocities": reads,
        "place": reads,
        "move": [fraction, *reads] if len(reads) == 2 else [fraction, "d[k]", *reads],
    }.get(part.kind, [fraction, *reads])
    return f"  {part.kind.upper()}({', '.join(arguments)})\n"


@functools.cache
def _kernel(
    program: tuple[str, ...],
    inputs: tuple[tuple[str, str], ...],
    outputs: tuple[str, ...],
    kinds: tuple[int, int],
    ending: Ending,
) -> _simt.Kernel:
    unused = [(name, kind) for name, kind in OUTPUTS.items() if name not in outputs]
    return _simt.Kernel(
        Path(__file__).parent / "kernels" / "update.h",
        defines={
            "SMALLEST": kinds[0],
            "LARGEST": kinds[1],
            "MOVES": "positions" in outputs,
            **{name.upper(): value for name, value in ending._asdict().items()},
            "ARGUMENTS": "".join(f"{name}, " for name, _ in inputs),
        },
        fragments={
            "constraints": mlx_constraints.FRAGMENT,
            "schedule": mlx_neighbor.SCHEDULE_FRAGMENT,
            "inputs": "".join(f"IN({kind}) {name}, " for name, kind in inputs),
            "outputs": "".join(f"OUT({OUTPUTS[name]}) new_{name}, " for name in outputs),
            "unused": "".join(f"DEVICE {kind}* new_{name} = nullptr; " for name, kind in unused),
            "program": "".join(program),
        },
        members=1,  # a small system has few spans, and they should spread over the whole GPU
    )

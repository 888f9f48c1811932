"""One replica: its forces, its moves and its loop. `Simulation` and `Ensemble` are views of it."""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from .. import _simt
from ..dynamics.integrators import Integrator
from ..dynamics.lazy_state import Dynamics, with_sites
from ..dynamics.minimizer import Minimizer
from ..dynamics.molecules import Molecules
from ..dynamics.moves.center_of_mass import StopCenterOfMass
from ..dynamics.moves.interface import Move
from ..dynamics.settings import Settings, new_clock
from ..dynamics.snapshot import Snapshot, new_snapshot
from ..errors import SimulationError
from ..files.checkpoint import fingerprint
from ..forces.force_field import ForceField, built
from ..forces.interface import Description, Force, Wanted, is_built_in
from ..forces.libraries import Libraries
from ..forces.transfer import as_array, begun_sums, rows_of, vectors_of
from ..model.arrays import Floats
from ..model.box import box_or_none, checked_box
from ..system import System
from .checks import minimizer
from .checks.merging import decide_on_merging, is_undecided
from .equivalence import equivalent
from .evaluator import Begun, EnergySurface, Evaluator, KineticReading, Measurement
from .lists import ListMaker
from .loop import Loop
from .stepper import Progress, Stepper
from .system_forces import setup_of
from .system_parts import parts_of
from .transform import Transform


class _Built(NamedTuple):
    description: Description
    force: Force
    then: Description  # a copy, which shows whether the description has been changed since

    @property
    def is_current(self) -> bool:
        now, then = (getattr(each, "parameters", None) for each in (self.description, self.then))
        if now is not then and now is self.force.parameters:
            # The force follows these itself.
            object.__setattr__(self.then, "parameters", now)
        return equivalent(self.description, self.then)


class Engine:
    """It trusts its arguments: `positions` are whole and unwrapped, and a box is `NO_BOX` if the
    system has none."""

    constrained: bool  # whether the positions are known to meet the constraints
    rounding: np.ndarray  # (atoms, 3): what float32 has lost of each atom's box vectors

    def __init__(
        self,
        system: System,
        integrator: Integrator,
        positions: Floats,
        box: Floats,
        descriptions: Sequence[Description],
        libraries: Libraries,
        step: int,
        time: float,
        seed: int,
    ) -> None:
        self.system, self.libraries, self.seed = system, libraries, seed
        self.molecules = Molecules(system, positions)
        self._parts = parts = parts_of(system, box_or_none(box), libraries)
        self.constraints, self.kernels = parts.constraints, parts.kernels
        setup = setup_of(
            system, positions, box_or_none(box), libraries, parts.constraints, self.kernels
        )
        self._own = [*parts.forces, *(built(each, setup) for each in system.forces)]

        self.integrator = integrator
        self.moves: tuple[Move, ...] = ()  # the user's
        self._further: list[_Built] = []
        self.ramp_end, self.time_origin = step, (step, time)
        self._measurement: Measurement | None = None
        self._begun: Begun | None = None
        self._kinetic: KineticReading | None = None
        snapshot = self._snapshot_at(positions, np.zeros_like(positions), box, step)
        self._assemble(integrator, descriptions, Progress(step, snapshot), positions, box, None)
        self._take_settings_of(integrator)

    # Where it stands

    @property
    def step(self) -> int:
        return self.loop.progress.step

    @property
    def time(self) -> float:
        step, time = self.time_origin
        return time + (self.step - step) * self.settings.timestep

    @property
    def snapshot(self) -> Snapshot:
        return self.loop.progress.snapshot

    @property
    def box(self) -> Floats | None:
        return box_or_none(self.loop.box)

    @property
    def dynamics(self) -> Dynamics:
        return self.loop.stepper.dynamics

    @property
    def field(self) -> ForceField:
        return self.dynamics.forces

    @property
    def ramp_steps(self) -> int:
        """That are left."""
        return max(self.ramp_end - self.step, 0)

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.system)

    @property
    def on_kernels(self) -> bool:
        """False if the slow plain-MLX route has taken over any job."""
        solvers = self.constraints, *self._own
        return self.kernels and all(getattr(s, "route", "kernels") == "kernels" for s in solvers)

    def near_box(self) -> Floats:
        return vectors_of(self.snapshot.near_box) + vectors_of(self.snapshot.corrections)

    def positions(self) -> Floats:
        images = _simt.to_host(self.snapshot.images)
        positions: Floats = self.near_box() + images @ self.loop.box + self.rounding
        return positions

    def measured(self) -> Measurement:
        self.follow_parameters()
        if self._measurement is None:
            self._measurement = self._measure(self.snapshot)
        return self._measurement

    def kinetic_energy(self) -> float:
        velocities, known = self.snapshot.velocities, self._kinetic
        if not (known and known.velocities is velocities and known.dynamics is self.dynamics):
            known = self._kinetic = KineticReading(velocities, self.dynamics)
        return known.energy

    # Changes between runs

    def replace(self, **arrays: Any) -> None:
        """These fields of the snapshot. The positions stay."""
        self.set_snapshot(self.snapshot._replace(**arrays))

    def set_snapshot(self, snapshot: Snapshot) -> None:
        self.loop.progress = self.loop.progress._replace(snapshot=snapshot)
        self._measurement = None

    def set_positions(self, positions: Floats, box: Floats) -> None:
        old = self.snapshot
        snapshot = self._snapshot_at(positions, vectors_of(old.velocities), box, self.step)
        self._restart(snapshot._replace(parameters=old.parameters, variables=old.variables), box)

    def configure(self, **changes: float) -> None:
        """Change these settings."""
        if "timestep" in changes:
            self.time_origin = self.step, self.time
        self.set_settings(self.settings._replace(**changes))

    def set_settings(self, settings: Settings) -> None:
        self.settings, self.loop.stepper.settings = settings, settings.on_device()
        self.replace(clock=new_clock(self.step, self.seed, self.ramp_steps))

    def reseed(self, seed: int) -> None:
        self.seed = seed
        self.loop.stepper.reseed([seed])
        self.set_settings(self.settings)

    def set_integrator(self, integrator: Integrator) -> None:
        for move in self.moves:
            move.check(self.system, self.box, integrator.temperature is not None)
        _variables_of(self.system, integrator, self.moves)  # which refuses a name taken twice
        self._reassemble(integrator, [each.description for each in self._further])
        stale = self.integrator.variables
        self.replace(variables={k: v for k, v in self.snapshot.variables.items() if k not in stale})
        self.time_origin, self.ramp_end = (self.step, self.time), self.step
        self._take_settings_of(integrator)

    def set_forces(self, descriptions: Sequence[Description]) -> None:
        """Those beside the system's own. One that was here before keeps its parameters."""
        self._reassemble(self.integrator, descriptions)

    def set_moves(self, moves: Sequence[Move]) -> None:
        """A move that comes back finds its variables as it left them."""
        for move in moves:
            move.check(self.system, self.box, self.dynamics.has_temperature)
        first = _variables_of(self.system, self.integrator, moves)
        variables = dict(self.snapshot.variables)
        for name, value in first.items():
            new, old = as_array(value), variables.get(name)
            if old is None or (old.shape, old.dtype) != (new.shape, new.dtype):
                variables[name] = new
        self.replace(variables=variables)
        self.moves = tuple(moves)
        stop = [StopCenterOfMass()] if self.dynamics.stops_center_of_mass else []
        self.loop.stepper.moves = (*stop, *moves)

    def set_parameters(self, by_key: Mapping[str, Any]) -> None:
        table, values = self.field.parameters, self.snapshot.parameters
        for key, value in by_key.items():
            table.check(values, key, value)
        for key, value in by_key.items():
            values = table.assigned(values, key, value)
        # A step that knows no force is compiled already, as it follows each new list.
        self.set_snapshot(self.snapshot.forgetting()._replace(parameters=values))
        self.follow_parameters()

    def follow_parameters(self) -> None:
        """Take over what the user has written into the forces' own `parameters`."""
        table = self.field.parameters
        if groups := table.changeable_groups:
            values = table.refreshed(self.snapshot.parameters)
            self.set_snapshot(self.snapshot.forgetting(*groups)._replace(parameters=values))
        table.compare(self.snapshot.parameters)
        if table.changed_shape:
            table.changed_shape = False
            self.loop.stepper.recompile()

    # Work

    def run(self, steps: int) -> None:
        # A run that was looked at after its last steps is likely to be looked at after these.
        look = self._begin_measuring if self._measurement else None
        self.get_ready()
        self._measurement = self._begun = None
        before_chunks = functools.cache(self._decide_on_merging)  # so once for these steps
        self.loop.advance(steps, self.settings.timestep, before_chunks, look)

    def get_ready(self) -> None:
        """Energies are of the positions as given, but dynamics starts with the constraints met."""
        self.follow_parameters()
        if not self.constrained:
            at = self.snapshot
            still = mx.zeros_like(at.near_box)
            solved, status = self.constraints.solve(at.near_box, at.corrections, still, None)
            self._require_met(status)
            self.move_to(with_sites(self.field, at.moved(solved)))
            self.constrained = True

    def minimizer(self) -> Minimizer:
        self.get_ready()
        surface = EnergySurface(self.loop.stepper, self.loop.box)
        kernels = self.kernels and minimizer.ROUTE.use_kernels()
        return Minimizer(self.dynamics, self.libraries.constraints, surface, self.snapshot, kernels)

    def move_to(self, snapshot: Snapshot) -> None:
        """Take the positions of `snapshot`, in the same box and images."""
        mx.eval(snapshot.near_box, snapshot.corrections)  # so that a failure changes nothing
        moved = self.snapshot._replace(near_box=snapshot.near_box, corrections=snapshot.corrections)
        self._restart(moved.forgetting(), self.loop.box)

    def take_over(self, progress: Progress, box: Floats) -> None:
        """Go on from where a stack of replicas has brought this one."""
        self.loop.take_over(progress, box)
        self._measurement = None

    def along_constraints(self, velocities: Floats) -> Floats:
        """Without the motion that would change a constrained distance."""
        at = self.snapshot.near_box, self.snapshot.corrections
        solved, status = self.constraints.solve_velocities(*at, rows_of(velocities), None)
        self._require_met(status)
        return vectors_of(solved)

    # Internals

    def _assemble(
        self,
        integrator: Integrator,
        descriptions: Sequence[Description],
        progress: Progress,
        positions: Floats,
        box: Floats,
        earlier: ForceField | None,
    ) -> None:
        """Make the loop for these. If one is refused, nothing has changed."""
        system, solvers = self.system, (self.libraries, self.constraints)
        setup = setup_of(system, positions, box_or_none(box), *solvers, self.kernels)
        kept = {id(f.description): f for f in self._further if f.is_current}
        further = [
            kept.get(id(d)) or _Built(d, built(d, setup), copy.copy(d)) for d in descriptions
        ]
        field = ForceField(system, [*self._own, *(each.force for each in further)], self.kernels)
        if field.periodic:
            checked_box(box, field.cutoff)
        values = progress.snapshot.parameters
        table = field.parameters
        values = table.adopt(earlier.parameters, values) if earlier else table.refreshed({})
        snapshot = progress.snapshot.forgetting()._replace(parameters=values)

        isolated = all(force.conserves_momentum for force in field.forces.values())
        stops = system.remove_center_of_mass_motion and isolated and not system.has_frozen_atoms
        freedom = 3 * int((system.masses > 0).sum()) - self.constraints.count - 3 * stops
        dynamics = Dynamics(
            field,
            self._parts.updater,
            self.molecules,
            self._parts.masses,
            max(freedom, 0),
            stops,
            integrator.temperature is not None,
        )
        maker = ListMaker(field, self.libraries, Transform())
        evaluator = Evaluator(maker)
        if any(type(force).check is not Force.check for force in field.forces.values()):
            field.check(evaluator.state_at(dynamics, snapshot, box, mx.array([])).configuration())
        code = integrator.step, self.libraries.long_range, self.libraries.constraints
        built_in = all(map(is_built_in, code)) and all(f.is_built_in for f in field.forces.values())
        transform = Transform(lazy=self.on_kernels and not field.on_host, built_in=built_in)
        stepper = Stepper(dynamics, maker.another(transform), integrator.step)
        self.loop = Loop(stepper, progress._replace(snapshot=snapshot), box)
        self._further, self._evaluator, self._measurement = further, evaluator, None
        stepper.reseed([self.seed])

    def _reassemble(self, integrator: Integrator, descriptions: Sequence[Description]) -> None:
        old = self.loop
        self._assemble(
            integrator, descriptions, old.progress, self.positions(), old.box, self.field
        )
        self.loop.counts = old.counts
        self.set_settings(self.settings)
        self.set_moves(self.moves)

    def _take_settings_of(self, integrator: Integrator) -> None:
        self.integrator = integrator
        self.set_settings(
            Settings(integrator.timestep, integrator.friction, integrator.temperature or 0)
        )
        first = {name: as_array(value) for name, value in integrator.variables.items()}
        self.replace(variables=self.snapshot.variables | first)
        self.set_moves(self.moves)

    def _snapshot_at(
        self, positions: Floats, velocities: Floats, box: Floats, step: int
    ) -> Snapshot:
        images = self.molecules.images(positions, box)
        stored = box.astype(np.float32).astype(np.float64)
        # With this, a molecule in a far image comes back where it was given.
        self.rounding = (images @ (box - stored)).astype(np.float32)
        self.constrained = False
        clock = new_clock(step, self.seed, max(self.ramp_end - step, 0))
        return new_snapshot(
            self.system, positions - images @ box, images, velocities, stored, clock
        )

    def _restart(self, snapshot: Snapshot, box: Floats) -> None:
        self.loop.restart(Progress(self.step, snapshot), box)
        self._measurement = None

    def _begin_measuring(self, snapshot: Snapshot) -> None:
        """The host does its part while the GPU is still on its way to this snapshot."""
        stepper = self.loop.stepper
        state = self._evaluator.state_at(self.dynamics, snapshot, self.loop.box, stepper.settings)
        sums = begun_sums(*state.energies(()).shares.values())
        self._begun = Begun(snapshot, stepper.settings, stepper.compilation, state, sums)
        self._kinetic = KineticReading(snapshot.velocities, self.dynamics)

    def _measure(self, snapshot: Snapshot) -> Measurement:
        stepper, begun, self._begun = self.loop.stepper, self._begun, None
        begun = begun if begun and begun.is_for(snapshot, stepper) else None
        arguments = self.dynamics, snapshot, self.loop.box, stepper.settings
        return self._evaluator.measure(*arguments, begun=begun)

    def _decide_on_merging(self) -> None:
        if not is_undecided(self.field, Wanted()):
            return
        arguments = self.dynamics, self.snapshot, self.loop.box, self.loop.stepper.settings
        state = self._evaluator.measure(*arguments, self.field.mergeable).state
        decide_on_merging(self.field, state.lazy.configuration(), Wanted())

    def _require_met(self, status: mx.array) -> None:
        if atom := int(_simt.to_host(status).max(initial=0)):
            raise SimulationError(
                f"the constraints of atom {atom - 1} cannot be met at the given positions: its "
                "atoms are far from their places, or redundant constraints disagree",
                self.step,
                [atom - 1],
            )


def _variables_of(system: System, integrator: Integrator, moves: Sequence[Move]) -> dict[str, Any]:
    variables = dict(integrator.variables)
    for move in moves:
        for name, value in move.variables(system).items():
            if name in variables:
                raise ValueError(f"the variable '{name}' of {move.name} is already another's")
            variables[name] = value
    return variables

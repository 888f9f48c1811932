"""The kernels of a step against plain MLX, on a small box of rigid molecules.

The pair and update kernels are built anew for each kind of system, so a simulation checks the
variant that it will launch.
"""

import functools
import math

import mlx.core as mx
import numpy as np

from mlx_constraints import Constraints

from ... import _simt
from ..._simt.route import Comparison
from ...dynamics.integrators import langevin_middle
from ...dynamics.lazy_state import Dynamics, LazyState, StepRecord
from ...dynamics.molecules import Molecules
from ...dynamics.moves.barostat import HISTORY, MonteCarloBarostat
from ...dynamics.settings import Settings, new_clock
from ...dynamics.snapshot import new_snapshot
from ...dynamics.state import State
from ...dynamics.update import Updater
from ...forces.force_field import ForceField
from ...forces.interface import Configuration, Contribution, Force, Wanted
from ...forces.libraries import ConstraintSolver, Libraries
from ...forces.nonbonded.direct import Direct
from ...forces.nonbonded.direct_plain import Listed
from ...forces.nonbonded.pair_function import Splitting, source_of
from ...model.arrays import Floats
from ...model.box import NO_BOX
from ...system import System, TabulatedLennardJones
from ..lists import ListMaker
from ..status import Status, summarizer
from ..transform import Transform
from .sample_liquid import COUPLED, SCHEME, Variant, sample_liquid

LIMIT = 1e-4
LOG_UNIFORMS = 0.29, 0.34  # on either side of what the sample's volume move gains

# What `mlx-md check` compares: between them, every branch of the two kernels.
VARIANTS = {
    "water": Variant(),
    "tabulated, SHAKE": Variant(tabulated=True, kinds=(0, 1, 2, 3, 4, 5)),
    "switched, coupled": Variant(switch=0.7, kinds=(0, COUPLED)),
    "force switch, 12-6-4": Variant(
        1.2, 1.0, tabulated=True, has_c4=True, lj_modifier="charmm-force-switch"
    ),
    "reaction field": Variant(
        switch=0.6, lj_modifier="gromacs-force-switch", electrostatics="reaction-field"
    ),
    "LJ-PME, two cutoffs": Variant(
        lj_modifier="shift", lj_cutoff=0.8, lj_alpha=3.3, coulomb_shift=True
    ),
    "no box, no cutoff": Variant(math.inf, periodic=False, electrostatics="coulomb"),
}


def variant_of(system: System, constraints: ConstraintSolver, splitting: Splitting) -> Variant:
    nonbonded = system.nonbonded
    kinds: tuple[int, ...] = (0, COUPLED)
    if isinstance(constraints, Constraints) and constraints.clusters.complete:
        present = constraints.clusters.kinds
        kinds = tuple(range(min(int(present.min()), 1), max(int(present.max()), 1) + 1))
    if nonbonded is None or not nonbonded.direct_space:
        return Variant(kinds=kinds)
    source_of(nonbonded, splitting)  # an alpha that it refuses is no fault of a kernel
    # In a narrower range, rounding alone would show.
    switch = nonbonded.switch and min(nonbonded.switch, 0.97 * nonbonded.modifier.cutoff)
    return Variant(
        switch=switch,
        alpha=splitting.alpha or None,
        tabulated=isinstance(nonbonded.lennard_jones, TabulatedLennardJones),
        kinds=kinds,
        has_c4=getattr(nonbonded.lennard_jones, "c4", None) is not None,
        lj_alpha=splitting.lj_alpha,
        periodic=system.box is not None,
        **{name: getattr(nonbonded, name) for name in SCHEME},
    )


@functools.cache
def route(variant: Variant) -> _simt.Route:
    return _simt.Route("mlx-md", functools.partial(compare_step, variant))


@functools.cache
def virial_route(variant: Variant) -> _simt.Route:
    """Apart, as most runs never ask for the virial."""
    return _simt.Route("mlx-md", functools.partial(compare_virial, variant))


def compare_step(variant: Variant) -> Comparison:
    """The pair forces, and a Langevin step with its constraints."""
    fused, plain = (_step(variant, kernels) for kernels in (True, False))
    # The routes cut the energies into different shares, which nearly cancel in their sums.
    ours, theirs = (results.pop("shares")[:, :2].astype(np.float64) for results in (fused, plain))
    energies = np.abs(ours.sum(0) - theirs.sum(0)).max() / np.abs(theirs).sum(0).max()
    return _compared(fused, plain) | {"pair energies": (float(energies), LIMIT)}


def compare_virial(variant: Variant) -> Comparison:
    """The pairs' virial, with the impulse of those at the cutoff."""
    results = []
    for kernels in (True, False) if variant.periodic else ():
        state = sample_state(variant, kernels).lazy
        virial = state.contributions(("direct",), Wanted(virial=True))["direct"].virial
        assert virial is not None
        results.append({"pair virial": _simt.to_host(virial)})
    return _compared(*results) if results else {}


def compare_others() -> Comparison:
    """The kernels that are the same for every system."""
    return _compared(*(_others(kernels) for kernels in (True, False)))


def _compared(
    fused: dict[str, np.ndarray], plain: dict[str, np.ndarray]
) -> dict[str, tuple[float, float]]:
    return {name: (_simt.disagreement(fused[name], plain[name]), LIMIT) for name in fused}


def brute_force_pairs(system: System, positions: Floats) -> Listed:
    """Those of a sample liquid within the cutoff, as NumPy finds them."""
    (i, j), box = np.triu_indices(system.atoms, 1), system.box
    d = positions[j] - positions[i]
    offsets = 0 * d if box is None else -np.rint(d @ np.linalg.inv(box)) @ box
    near = np.linalg.norm(d + offsets, axis=1) < (system.cutoff or math.inf)
    near &= system.molecules[i] != system.molecules[j]
    first, second = (mx.array(column[near].astype(np.int32)) for column in (i, j))
    return first, second, mx.array(offsets[near].astype(np.float32))


class _OnTheCpu(Direct):
    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        mx.eval(at.by_slot)
        with mx.stream(mx.cpu):
            result = super().evaluate(at, wanted)
            mx.eval(result.forces, result.energies, result.virial)
        return result


class _Spring(Force):
    """Stands in for a force that has a check of its own. Its energy depends on the box alone."""

    def __init__(self, name: str, by_slot: bool) -> None:
        self.name, self.by_slot = name, by_slot

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        rows = at.by_slot if self.by_slot else at.near_box
        return Contribution(0 * mx.minimum(rows, 1), mx.ones(40) * (at.box[0, 0] - 2))


def sample_state(variant: Variant, kernels: bool, with_pairs: bool = True) -> State:
    system, positions = sample_liquid(variant)
    libraries = Libraries()
    forces: list[Force] = [_Spring("mesh", by_slot=True), _Spring("bonded", by_slot=False)]
    box = NO_BOX if system.box is None else system.box
    if with_pairs and system.nonbonded:
        alpha = libraries.long_range(system, box).alpha if system.nonbonded.is_ewald_sum else 0.0
        splitting = Splitting(alpha, variant.lj_alpha)
        kind = Direct if kernels else _OnTheCpu
        forces.insert(0, direct := kind(system.nonbonded, splitting, variant.periodic, kernels))
        if not kernels:
            direct.plain.fixed = brute_force_pairs(system, positions)
    return state_of(ForceField(system, forces, kernels), positions, libraries, variant.scale)


def state_of(field: ForceField, positions: Floats, libraries: Libraries, scale: float) -> State:
    """Of a sample whose lengths have this `scale`."""
    system, kernels, random = field.system, field.kernels, np.random.default_rng(1)
    box = NO_BOX if system.box is None else system.box
    maker = ListMaker(field, libraries, Transform(lazy=False))
    velocities = random.normal(0, 0.5 * scale, positions.shape)
    clock = new_clock(2**32 - 1, 2**40 + 7, 0)
    snapshot = new_snapshot(system, positions, 0 * positions, velocities, box, clock)
    snapshot = snapshot._replace(parameters=field.parameters.refreshed({}))
    maker.locate_atoms(snapshot, box)
    maker.prepare(box, 0.1 * scale, 100 * system.atoms)
    updater = Updater(system, libraries.constraints(system), kernels)
    masses, molecules = _simt.to_device(system.masses[:, None]), Molecules(system, positions)
    dynamics = Dynamics(field, updater, molecules, masses, 2 * system.atoms, False, True)
    record = StepRecord(Settings(0.002, 50, 300 * scale**2).on_device())
    return State(LazyState(dynamics, *maker.build(snapshot), record))


def _step(variant: Variant, kernels: bool) -> dict[str, np.ndarray]:
    state = sample_state(variant, kernels)
    start, forces = state.lazy.snapshot, state.forces("direct")
    end = langevin_middle(state).lazy.settled(ends_step=True)
    arrays = {
        "shares": state.lazy.energies(("direct",)).shares["direct"],
        "pair forces": forces,
        "update of velocities": end.velocities,
        "update of positions": end.near_box - start.near_box + end.corrections - start.corrections,
        "update of the clock": (end.clock[:2] + 1).astype(mx.float32),
    }
    return {name: _simt.to_host(array) for name, array in arrays.items()}


def _others(kernels: bool) -> dict[str, np.ndarray]:
    state = sample_state(Variant(), kernels, with_pairs=False)
    lazy, summarize = state.lazy, summarizer(Transform(lazy=False), kernels, speed_limit=100)
    report = Status(lazy.snapshot, lazy.lists.needed_words, [], summarize).read()
    arrays = {
        "noise": state.noise(),
        "uniform numbers": state.uniform((10,)),
        "kinetic energy": state.kinetic_energy(),
        "volume move": _volume_moves(state),
    }
    results = {name: _simt.to_host(array) for name, array in arrays.items()}
    return results | {"status": np.array([report.sound, *report.box.ravel(), *report.edges])}


def _volume_moves(state: State) -> mx.array:
    """One move that is just accepted, and the same just rejected."""
    barostat = MonteCarloBarostat(300, semi_isotropic=True, surface_tension=100)
    history = _simt.to_device(barostat.variables(state.lazy.dynamics.forces.system)[HISTORY])
    start, results = state.lazy.snapshot._replace(variables={HISTORY: history}), []
    for log_uniform in LOG_UNIFORMS:
        drawn = [0, 0.4, log_uniform, 0.5, 0.5, 0, 0.3, 0.2, 0.1, 1]
        state.lazy.record.drawn = _simt.to_device(drawn + [0] * 6)
        end = barostat.apply(State(state.lazy.with_snapshot(start))).lazy.settled()
        moves = end.near_box - start.near_box + end.corrections - start.corrections
        results += [moves, end.box - start.box, end.variables[HISTORY] / 100]
    return mx.concatenate([array.reshape(-1) for array in results])

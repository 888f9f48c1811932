"""What a force is to the engine. docs/architecture.md shows how to write one."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import mlx.core as mx

from mlx_neighbor import PaddedPairs, Schedule

from ..model.arrays import Floats, Indices
from ..system import Nonbonded, System
from ..terms import Pairs
from .geometry import times


class PairList(NamedTuple):
    """The pairs that a force wants a schedule of. Forces that want the same share one.

    Attributes:
        cutoff: In nm.
        exclusions: (pairs, 2) the pairs of atoms that are left out.
    """

    cutoff: float
    exclusions: Indices


class Lists(NamedTuple):
    """What the last search for neighbors made. To be compiled or stacked, it holds only arrays."""

    # One for each `PairList`. The plain-MLX route has none, as its pair forces keep their own.
    schedules: tuple[Schedule, ...]
    prepared: dict[str, Any]  # by force: what its `prepare` made of its schedule
    padded: dict[str, Any]  # by force with a cutoff: its padded pairs
    # Where no schedule vouches for the padded lists: the positions, box and skin that they had.
    made_at: tuple[mx.array, ...] = ()

    @property
    def schedule(self) -> Schedule | None:
        """The one whose slots `Configuration.by_slot` has."""
        return self.schedules[0] if self.schedules else None

    @property
    def needed_words(self) -> mx.array | None:
        """As a schedule's, for the one that needs the most."""
        if len(self.schedules) < 2:
            return self.schedules[0].needed_words if self.schedules else None
        return functools.reduce(
            mx.maximum, (each.needed_words[..., -8:] for each in self.schedules)
        )

    @property
    def overflows(self) -> dict[str, mx.array]:
        """By force: the count of its pairs if its padded list was too short, or zero. Lazy."""
        return {
            name: mx.where(pairs.needed > pairs.i.shape[-1], pairs.needed, 0)
            for name, pairs in self.padded.items()
            if isinstance(pairs, PaddedPairs) and pairs.needed is not None
        }


class Configuration(NamedTuple):
    """What a force is given. Arrays are float32 MLX arrays in nm, in the system's atom order.

    Most forces need only `positions`, `box`, `parameters` and `neighbors`. The others serve
    kernels.

    Attributes:
        box: (3, 3) row vectors. All are zero if the system has no box.
        parameters: The present values of the force's own parameters, by name.
        neighbors: If the force has a cutoff, a padded full list of mlx-neighbor that holds at least
            every pair within it, bonded or not. It goes with `positions`.
        near_box: (atoms, 4). Positions with each molecule whole and in an image near the box. The
            last column is the charge, times the root of Coulomb's constant.
        corrections: (atoms, 4). What float32 has lost of `near_box`.
        images: (atoms, 3) int32. How many box vectors `positions` are beyond `near_box`.
        by_slot: (slots, 4). `near_box` as the force's schedule orders and wraps it. With no
            schedule, slots are atoms.
        lists: The pair lists, with the force's own as `schedule`.
        precomputed: What the force's own `precompute` gave.
    """

    box: mx.array
    parameters: Mapping[str, Any]
    neighbors: Any
    near_box: mx.array
    corrections: mx.array
    images: mx.array
    by_slot: mx.array
    lists: Lists
    precomputed: Any = None

    @property
    def positions(self) -> mx.array:
        """(atoms, 3), unwrapped as `Simulation.positions` are."""
        return unwrapped(self.near_box, self.images, self.box)


def unwrapped(near_box: mx.array, images: mx.array, box: mx.array) -> mx.array:
    return near_box[:, :3] + times(images.astype(mx.float32), box)


class Wanted(NamedTuple):
    """What a force is asked for beside its forces.

    Attributes:
        energies: Its energy.
        virial: Its virial.
        derivatives: The derivatives of its energy by these of its parameters.
    """

    energies: bool = False
    virial: bool = False
    derivatives: tuple[str, ...] = ()


class Contribution(NamedTuple):
    """What a force gives. It may leave out what was not wanted.

    Attributes:
        forces: (atoms, 3) in kJ/mol/nm. A fourth column is ignored, and spares a copy.
        energies: Shares of the energy in kJ/mol, which the engine sums with more digits than one
            float32 has: an array of any shape, or (shares, up to 4) for a force with `terms`.
        virial: (3, 3) in kJ/mol: minus the energy's derivative by a strain e that takes each
            position and box vector x to x + x @ e. For pairs, it is the sum of outer(d, force).
        derivatives: By name, each shaped like its parameter.
        skin_used: From a force with a `pair_list`, as mlx-neighbor's `PairSums` has it.
    """

    forces: mx.array
    energies: mx.array | None = None
    virial: mx.array | None = None
    derivatives: Mapping[str, Any] = MappingProxyType({})
    skin_used: mx.array | None = None


class Term(NamedTuple):
    """One named part of a force's energy: the sum of these three.

    Attributes:
        column: Of the force's `energies`, if it has shares there.
        constant: In kJ/mol.
        times_volume: In kJ/mol nm^3, to be divided by the volume. The engine adds its virial.
    """

    column: int | None = 0
    constant: float = 0.0
    times_volume: float = 0.0


class Setup(NamedTuple):
    """What a force is built for.

    Attributes:
        system: The simulation's system.
        positions: (atoms, 3) in nm, where the atoms are now, with molecules whole.
        box: (3, 3) row vectors in nm, or None if the system has no box.
        kernels: False if the device runs only plain MLX.
        scheme_forces: Builds the forces of a further nonbonded scheme, with these 1-4 pairs.
    """

    system: System
    positions: Floats
    box: Floats | None
    kernels: bool
    scheme_forces: Callable[[Nonbonded, Pairs], list["Force"]] | None = None


class Description(Protocol):
    """A frozen description of a force, as `System.forces` and `custom_forces` hold them."""

    def build(self, setup: Setup) -> "Force":
        """The force on MLX's default device."""
        ...


def is_built_in(code: object) -> bool:
    """Whether this function or class is one of mlx-md's own."""
    return str(getattr(code, "__module__", "")).startswith("mlx_md.")


class Force(ABC):
    """A force on the device. A subclass sets `name`, writes `evaluate`, and may set the rest.

    Attributes:
        name: Of its force group, and by default of its one energy term.
        parameters: The numbers, arrays or trees of them that it reads, with their first values.
            Steps, moves and `simulation.parameters` can change them, and checkpoints hold them.
            So what it takes from `Setup.positions` or `Setup.box` belongs here.
        cutoff: In nm, if it wants `neighbors`.
        conserves_momentum: Whether its forces sum to zero. If any force's do not, the motion of the
            centre of mass is left alone.
        within_molecules: Whether it only depends on each molecule's own shape. It then needs no
            virial, as molecules move rigidly with the box.
        sees_images: Whether moving a molecule by a box vector may change its energy. The final
            state of a run then has unwrapped positions.
        on_host: Whether it reads its arrays on the host. Steps are then neither compiled, stacked
            nor queued ahead of their checks. It may give NumPy arrays, and never gets NaN.
        identity: Equal for two forces that differ at most in their parameters, so that their
            simulations can share launches. By default, all their other attributes must be equal.
        fingerprint: If not empty, a checkpoint must have been written with the same.
    """

    name: str
    parameters: Mapping[str, Any] = MappingProxyType({})
    cutoff: float | None = None
    conserves_momentum: bool = False
    within_molecules: bool = False
    sees_images: bool = False
    on_host: bool = False
    identity: object = None
    fingerprint: str = ""
    # For forces that work in a schedule's order: their arrays have a row for each slot. One with a
    # `pair_list` gets a schedule of those pairs, and tells by `skin_used` whether it still holds.
    by_slot: bool = False
    pair_list: PairList | None = None
    # Whether its first kernel may be a role of a merged launch: see `_simt.merged`.
    merges: bool = False

    @property
    def is_built_in(self) -> bool:
        """Whether it runs none of the user's code. Only such forces are replayed on the CPU."""
        return is_built_in(type(self))

    @property
    def terms(self) -> Mapping[str, Term]:
        """The parts of its energy, by the names under which they are reported."""
        return {self.name: Term()}

    @abstractmethod
    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        """The forces, and what else is wanted. Unless it is `on_host`, it must read no array."""

    def derive(self, parameters: Mapping[str, Any]) -> Mapping[str, Any]:
        """MLX arrays that follow from the `parameters` alone, such as all of them packed into one.

        They are made only when a parameter changes. `evaluate` finds them in `at.parameters`.
        """
        return {}

    def check(self, at: Configuration) -> None:  # noqa: B027  (most forces have nothing to check)
        """Called before the first `evaluate`. It may read arrays, and raise ValueError."""

    @property
    def item_names(self) -> Iterable[str]:
        """All that `itemized_energies` may give."""
        return ()

    def itemized_energies(self, at: Configuration) -> Mapping[str, mx.array] | None:
        """Shares by name, if a report should split the energy further than a step can afford to."""
        return None

    def collective_variables(self, at: Configuration) -> Mapping[str, mx.array]:
        """The scalars on which its energy depends, by name, if it has such."""
        raise ValueError(f"the force '{self.name}' has no collective variables")

    def precompute(self, at: Configuration) -> Any:
        """Arrays for `evaluate`, from launches that must come before a merged one."""
        return None

    def prepare(self, schedule: Schedule) -> Any:
        """Arrays to keep with each new schedule, such as its values in the order of slots."""
        return None

    def suits(self, edges: Floats) -> bool:
        """Whether it is still accurate in a box with edges of up to these three lengths, in nm."""
        return True

    def follow_box(self, box: Floats) -> bool:
        """Adapt to the (3, 3) `box`, between steps. Returns whether `evaluate` has changed."""
        return False

    def difference(self, parameters: Mapping[str, Any]) -> str:
        """In words, how it differs from a force with another fingerprint and these parameters."""
        return "their fingerprints differ"

    def saved(self) -> Any:
        """What a checkpoint must hold beside the parameters, as JSON can."""
        return None

    def restore(self, saved: Any) -> None:  # noqa: B027  (most forces save nothing)
        """Take back what `saved` gave."""

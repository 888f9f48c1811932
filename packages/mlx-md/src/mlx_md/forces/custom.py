"""Forces from an energy function of the user's own."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import mlx.core as mx
import numpy as np

from .. import _simt
from ..model.units import in_units
from .geometry import sum_of_outer, times
from .interface import Configuration, Contribution, Force, Setup, Wanted
from .parameters import numbers_of, with_numbers

Energy = Callable[[mx.array], mx.array]
Sum = tuple[mx.array, mx.array]  # an energy, and its shares

# In nm: how far from the start a gradient is tested, so that a term which is flat there shows too,
# and the steps of the finite differences.
_DISTANCES, _STEPS = (0.003, 0.05, 1.0), (3e-3, 1.3e-3, 5e-4)
# For the virial of an energy that reads its arrays on the host, by central differences.
_STRAIN = 1e-3


@dataclass(eq=False)
class CustomForce:
    """Any MLX function `energy(positions, box)`, in kJ/mol, differentiated by `mx.grad`.

    Args:
        energy: Gets the unwrapped (atoms, 3) positions, as `Simulation.positions` has them, and the
            (3, 3) box, in nm, or None if there is no box. On a GPU it is compiled, and whatever it
            captures is then fixed. It returns the energy, or an array of shares such as one for
            each atom. Those are summed with more digits than float32 has, as a volume move needs.
        name: Of its force group and energy term.
        cutoff: In nm. If given, `energy` also gets `neighbors`, a padded full list of mlx-neighbor
            that holds at least every pair within it, bonded or not.
        parameters: Arrays, or trees of them, which `energy` gets as keywords. You may replace them
            between runs, here or in `simulation.parameters`, and checkpoints hold them.
    """

    energy: Callable[..., Any]
    name: str = "custom"
    cutoff: float | None = None
    parameters: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        vars(self)["cutoff"] = cutoff = in_units(self.cutoff, "nm")
        if cutoff is not None and not 0 < cutoff < math.inf:
            raise ValueError(f"the cutoff of '{self.name}' must be positive, not {cutoff}")

    def __setattr__(self, name: str, value: object) -> None:
        # A subclass may have attributes of its own.
        own = name in ("energy", "name", "cutoff") or type(self) is CustomForce
        if own and name != "parameters" and "parameters" in vars(self):
            raise AttributeError(
                f"a custom force's {name} cannot be set: change its parameters, or assign a new "
                "force to the simulation's custom_forces"
            )
        super().__setattr__(name, value)

    def build(self, setup: Setup) -> Force:
        """The force on the device."""
        return _CustomForce(self, setup.box is not None)


class _CustomForce(Force):
    is_built_in = False

    def __init__(self, description: CustomForce, periodic: bool) -> None:
        self._description, self._periodic = description, periodic
        self.name, self.cutoff = description.name, description.cutoff
        self.identity = description.energy, description.cutoff

    @property
    def parameters(self) -> dict[str, Any]:  # type: ignore[override]
        return self._description.parameters

    def check(self, at: Configuration) -> None:
        """Refuse an energy that leaves MLX on its way from the positions, and so loses force.

        One that reads no array on the host is right. One that does may only be branching on it, or
        searching for neighbors, so its gradient is compared with finite differences.
        """

        def traced(positions: mx.array, box: mx.array, *numbers: mx.array) -> mx.array:
            return self._energy(positions, box, with_numbers(at.parameters, numbers), at.neighbors)

        def energy(positions: mx.array) -> mx.array:
            return self._energy(positions, at.box, at.parameters, at.neighbors).sum()

        start = at.positions
        try:  # this computes nothing, and raises if the function reads a value
            mx.vmap(traced)(*(a[None] for a in (start, at.box, *numbers_of(at.parameters))))
        except Exception:
            self.on_host, random = True, np.random.default_rng(0)
            for distance in _DISTANCES:
                point = start + _simt.to_device(random.normal(0, distance, start.shape))
                directions = (_simt.to_device(random.normal(size=start.shape)) for _ in range(2))
                if all(_misses_slope(energy, point, direction) for direction in directions):
                    raise ValueError(
                        f"the energy of '{self.name}' changes with the positions in a way that "
                        "mx.grad cannot follow, so its forces would be wrong. Compute it with MLX "
                        "operations alone: NumPy, float() and .item() cut the gradient"
                    ) from None

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        if wanted.derivatives and self.on_host:
            raise ValueError(f"'{self.name}' reads arrays on the host, so has no sure derivative")

        varied = {name: at.parameters[name] for name in wanted.derivatives}

        def energy(positions: mx.array, box: mx.array, *numbers: mx.array) -> Sum:
            parameters = {**at.parameters, **with_numbers(varied, numbers)}
            shares = self._energy(positions, box, parameters, at.neighbors)
            return shares.sum(), shares

        # A derivative by a whole number would be rounded to one.
        positions, chosen = at.positions, [a.astype(mx.float32) for a in numbers_of(varied)]
        if self.on_host or not (wanted.virial or varied):
            (_, shares), gradient = mx.value_and_grad(energy)(positions, at.box)
            virial = _virial_by_differences(energy, positions, at.box) if wanted.virial else None
            return Contribution(-gradient, shares, virial)
        by_all = mx.value_and_grad(energy, argnums=list(range(2 + len(chosen))))
        (_, shares), (gradient, by_box, *derivatives) = by_all(positions, at.box, *chosen)
        virial = -sum_of_outer(positions, gradient) - sum_of_outer(at.box, by_box)
        return Contribution(-gradient, shares, virial, with_numbers(varied, derivatives))

    def _energy(
        self, positions: mx.array, box: mx.array, parameters: Mapping[str, Any], neighbors: Any
    ) -> mx.array:
        listed = [] if self.cutoff is None else [neighbors]
        value = self._description.energy(
            positions, box if self._periodic else None, *listed, **parameters
        )
        if not isinstance(value, mx.array):
            raise ValueError(f"the energy of '{self.name}' must be an MLX array: {value!r}")
        return value.reshape(-1)


def _virial_by_differences(
    energy: Callable[..., Sum], positions: mx.array, box: mx.array
) -> mx.array:
    def strained(strain: mx.array) -> mx.array:
        return energy(positions + times(positions, strain), box + times(box, strain))[0]

    strains = _STRAIN * mx.eye(9).reshape(9, 3, 3)
    return mx.stack([strained(-e) - strained(e) for e in strains]).reshape(3, 3) / (2 * _STRAIN)


def _misses_slope(energy: Energy, point: mx.array, direction: mx.array) -> bool:
    """A lost term gives the same error at each step. Rounding, curvature and jumps do not."""
    errors, gradient = [], _simt.to_host(mx.grad(energy)(point)).astype(np.float64)
    for step in _STEPS:
        ends = point + step * direction, point - step * direction
        above, below = (float(_simt.to_host(energy(end))) for end in ends)
        shares = gradient * _simt.to_host(ends[0] - ends[1])
        error = above - below - shares.sum()
        if not abs(error) > 1e-6 * (abs(above) + abs(below)) + 1e-4 * np.linalg.norm(shares):
            return False
        errors.append(error / step)
    return bool(np.ptp(errors) < 0.2 * abs(np.mean(errors)))

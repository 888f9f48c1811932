"""Forces from an energy function of the user's own."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten, tree_map

from . import _simt
from .model.units import has_unit, in_units

Energy = Callable[[mx.array], mx.array]

# In nm: how far from the start a gradient is tested, so that a term which is flat there shows too,
# and the steps of the finite differences.
_DISTANCES, _STEPS = (0.003, 0.05, 1.0), (3e-3, 1.3e-3, 5e-4)


@dataclass(eq=False)
class CustomForce:
    """Any MLX function `energy(positions, box)`, in kJ/mol, differentiated by `mx.grad`.

    Args:
        energy: Gets the unwrapped (atoms, 3) positions, as `Simulation.positions` has them, and the
            (3, 3) box, in nm. On a GPU it is compiled, and whatever it captures is then fixed.
        name: Of its force group and energy term.
        cutoff: In nm. If given, `energy` also gets `neighbors`, a padded full list of mlx-neighbor
            that holds at least every pair within it, bonded or not.
        parameters: Arrays, or trees of them, which `energy` gets as keywords. They alone may be
            replaced between runs, and checkpoints hold them.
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

    def keywords(self) -> dict[str, Any]:
        """The parameters as `energy` gets them, with NumPy's arrays and numbers made MLX's."""
        leaves: Any = tree_flatten(self.parameters)
        for path, leaf in leaves:
            if has_unit(leaf):
                raise ValueError(f"the parameter {path} of '{self.name}' must not carry a unit")
        return {
            name: tree_map(_as_mlx, value) if _holds_numpy(value) else value
            for name, value in self.parameters.items()
        }


def check_gradient(name: str, energy: Energy, positions: mx.array) -> None:
    """Refuse an energy that has left MLX on its way from the positions, and so exerts less force.

    One that reads no position on the host is right. One that does may only be branching on it, or
    searching for neighbors, so its gradient is compared with finite differences.
    """
    try:
        mx.vmap(energy)(positions[None])  # only traces it, and raises if it reads a value
    except Exception:
        random = np.random.default_rng(0)
        for distance in _DISTANCES:
            point = positions + _simt.to_device(random.normal(0, distance, positions.shape))
            directions = (_simt.to_device(random.normal(size=point.shape)) for _ in range(2))
            if all(_misses_slope(energy, point, direction) for direction in directions):
                raise ValueError(
                    f"the energy of '{name}' changes with the positions in a way that mx.grad "
                    "cannot follow, so its forces would be wrong. Compute it with MLX operations "
                    "alone: NumPy, float() and .item() cut the gradient"
                ) from None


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


def _holds_numpy(tree: Any) -> bool:
    leaves: Any = tree_flatten([tree])
    return any(isinstance(leaf, np.ndarray | np.generic) for _, leaf in leaves)


def _as_mlx(leaf: Any) -> Any:
    values: Any = np.asarray(leaf) if isinstance(leaf, np.generic) else leaf
    return mx.array(values) if isinstance(values, np.ndarray) else leaf

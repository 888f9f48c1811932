"""Forces from an energy function of the user's own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class CustomForce:
    """Any MLX function `energy(positions, box)`, in kJ/mol, differentiated by `mx.grad`.

    Positions are (atoms, 3) with molecules whole; each molecule is in some image near the box. With
    a `cutoff`, the function also gets `neighbors`, a padded full list of mlx-neighbor that holds at
    least every pair within it, bonded or not. On a GPU the function is compiled, and whatever it
    captures is then fixed. So it gets each entry of `parameters` (arrays, or trees of them) as a
    keyword, and you may replace those between runs. `name` is its force group and energy term.
    """

    energy: Callable[..., Any]
    name: str = "custom"
    cutoff: float | None = None
    parameters: dict[str, Any] = field(default_factory=dict)

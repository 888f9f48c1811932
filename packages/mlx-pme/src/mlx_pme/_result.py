"""What `compute` and `reciprocal` return."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import mlx.core as mx

from ._simt import in_transform, no_derivative
from ._terms import Derivatives
from ._units import Units

_REFUSAL = "a Result cannot be differentiated; use energy or reciprocal_energy"


@dataclass(frozen=True)
class Result:
    """An energy and its derivatives, in the caller's units and atom order.

    `mx.grad` and `mx.jvp` of any field raise a ValueError.
    """

    energy: mx.array
    """A float32 scalar."""
    forces: mx.array
    """(n, 3): minus the derivative of the energy by each position."""
    potential: mx.array
    """(n,): the derivative of the energy by each charge."""
    virial: mx.array | None
    """(3, 3), if asked for: minus the derivative by strain. Its trace over 3 V is a pressure."""
    terms: Mapping[str, float]
    """The parts of the energy, each summed in float64.

    Under a transform of MLX arguments they are float32 MLX scalars, as a Python number would pass
    for a constant.
    """


def result(found: Derivatives, terms: dict[str, float], units: Units, *arguments: Any) -> Result:
    """From derivatives in working units. `arguments` are the caller's arrays."""
    parts: dict[str, Any] = terms
    if any(isinstance(argument, mx.array) for argument in arguments) and in_transform():
        parts = {name: mx.array(value) for name, value in terms.items()}
    fields: dict[str, Any] = {
        "energy": mx.array(sum(terms.values())),
        "forces": units.per_length(found.forces),
        "potential": units.per_charge(found.potential),
        "virial": found.virial,
        "terms": parts,
    }
    return Result(**no_derivative(_REFUSAL, fields, arguments))

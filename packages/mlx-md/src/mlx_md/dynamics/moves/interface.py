"""What a move is to the engine."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from ...model.arrays import Floats
from ...system import System
from ..state import State


class Move(ABC):
    """Acts on the state before each step whose number is a multiple of `every`.

    A subclass sets `every`, writes `apply`, and may write the other methods. Replicas share their
    launches only if their moves are equal, so a frozen dataclass serves well.

    Attributes:
        every: In steps.
    """

    every: int

    @abstractmethod
    def apply(self, state: State) -> State:
        """The state after the move. As an integrator's step, it must be a pure function."""

    def variables(self, system: System) -> Mapping[str, Any]:
        """The variables that it keeps in the state, with their first values."""
        return {}

    def check(  # noqa: B027  (most moves suit anything)
        self, system: System, box: Floats | None, has_temperature: bool
    ) -> None:
        """Raise ValueError if it does not suit this system, (3, 3) box if any, or integrator."""

    def draw(self, seed: int, step: int) -> list[float]:
        """Up to 16 random numbers that it works out on the host, in float64, for `state.drawn`."""
        return []

    def saved(self) -> dict[str, Any] | None:
        """Its settings as JSON, if a checkpoint must have been written with the same."""
        return None

    @property
    def name(self) -> str:
        """In checkpoints and their messages."""
        return type(self).__name__

    @property
    def compiled(self) -> bool:
        """Whether a GPU compiles it. That takes MLX seconds, which a rare move never wins back."""
        return True

    @property
    def in_kernels(self) -> bool:
        """Whether it launches nothing but kernels, so that CUDA can replay it with the steps."""
        return False

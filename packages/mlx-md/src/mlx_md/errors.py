"""Why a run can stop."""

from collections.abc import Sequence


class SimulationError(RuntimeError):
    """The run cannot go on. The simulation is left at `step`, the last one that was sound."""

    def __init__(self, message: str, step: int, atoms: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.step, self.atoms = step, tuple(atoms)

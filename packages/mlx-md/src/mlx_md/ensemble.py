"""Replicas of one system that share each launch on a GPU."""

import contextlib
from collections.abc import Sequence

from . import _simt
from .engine.stack import Stack
from .errors import SimulationError
from .simulation import Simulation, checked_count

# With more atoms, one replica keeps a GPU busy.
MOST_ATOMS = 60_000
MOST_ATOMS_IN_ALL = 500_000


class Ensemble:
    """Runs several simulations in step. Between runs, each can be read, changed and saved as ever.

    A small system's step is bound by the cost of launching kernels. So on a GPU, replicas are
    stacked and stepped through `mx.vmap`. They must have the same System object, step function,
    step count, time step, moves, kinds of force and mesh. Their temperatures, seeds, boxes,
    parameters, variables and reporters may differ. Otherwise they take turns.

    Args:
        simulations: The replicas.
        stacked: Whether to stack them where that is possible. By default, only on a GPU.
    """

    def __init__(self, simulations: Sequence[Simulation], stacked: bool | None = None) -> None:
        self._simulations = tuple(simulations)
        if len(set(self._simulations)) < len(self._simulations):
            raise ValueError("an ensemble cannot hold the same simulation twice")
        stacked = _simt.backend() != "host" if stacked is None else stacked
        atoms = self._simulations[0].system.atoms if self._simulations else 0
        count = -(-len(self._simulations) * atoms // MOST_ATOMS_IN_ALL)
        groups = [self._simulations[k::count] for k in range(count)]
        self._stacks = [
            Stack([simulation.engine for simulation in group])
            for group in groups
            if stacked and len(group) > 1 and atoms <= MOST_ATOMS
        ]

    @property
    def simulations(self) -> tuple[Simulation, ...]:
        """The replicas."""
        return self._simulations

    @property
    def stacked(self) -> bool:
        """Whether the next run will share launches."""
        return any(stack.in_step() for stack in self._stacks)

    def run(self, steps: int) -> None:
        """Advance each by `steps`. Reporters are called once all have reached their step."""
        left = checked_count("number of steps", steps)
        while left and self._simulations:
            count = min(left, *(simulation.steps_to_report() for simulation in self._simulations))
            targets = [simulation.step + count for simulation in self._simulations]
            for stack in self._stacks:
                if stack.in_step():
                    # After a failure they go on one by one, so that the one at fault names it.
                    with contextlib.suppress(SimulationError):
                        stack.run(count)
            for simulation, target in zip(self._simulations, targets, strict=True):
                if simulation.step < target:
                    simulation.engine.run(target - simulation.step)
            for simulation in self._simulations:
                simulation.report()
            left -= count

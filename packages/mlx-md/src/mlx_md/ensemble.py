"""Replicas of one system that share each launch on a GPU."""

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
    stacked and stepped through `mx.vmap`. Their temperatures, seeds, boxes, parameters, variables
    and reporters may differ. They must have the same System object, step count, time step and mesh,
    and steps, moves and forces that compute the same: two functions do if they have the same code
    and capture equal values. Otherwise they take turns.

    Args:
        simulations: The replicas.
        stacked: Whether to stack them where that is possible. By default, only on a GPU.
    """

    def __init__(self, simulations: Sequence[Simulation], stacked: bool | None = None) -> None:
        self._simulations = tuple(simulations)
        if len(set(self._simulations)) < len(self._simulations):
            raise ValueError("an ensemble cannot hold the same simulation twice")
        stacked = _simt.backend() != "host" if stacked is None else stacked
        self._failed: tuple[int, ...] = ()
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

    @property
    def failed(self) -> tuple[int, ...]:
        """The indices of the replicas that failed in the last run."""
        return self._failed

    def run(self, steps: int) -> None:
        """Advance each by `steps`. Reporters are called once all have reached their step.

        Raises:
            SimulationError: Of the first replica that fails, which is left at its last sound step.
                The others go on to the next report, or to the end, and make that report.
        """
        self._failed = ()
        left = checked_count("number of steps", steps)
        for simulation in self._simulations:
            simulation.start_reporters()
        while left and self._simulations:
            count = min(left, *(simulation.steps_to_report() for simulation in self._simulations))
            targets = [simulation.step + count for simulation in self._simulations]
            for stack in self._stacks:
                if stack.in_step():
                    stack.run(count)
            arrived, failures = [], []
            for k, simulation in enumerate(self._simulations):
                try:
                    if simulation.step < targets[k]:
                        simulation.engine.run(targets[k] - simulation.step)
                    arrived.append(simulation)
                except SimulationError as error:
                    self._failed += (k,)
                    failures.append(error)
            for simulation in arrived:
                simulation.report()
            if failures:
                raise failures[0]
            left -= count

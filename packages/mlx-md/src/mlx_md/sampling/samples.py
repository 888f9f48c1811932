"""What the replicas of a free-energy run have recorded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..model.arrays import Floats
from .method import Method


@dataclass(frozen=True)
class Samples:
    """All replicas are sampled at the same steps.

    Attributes:
        method: What was run.
        temperature: In K.
        steps: (samples,).
        times: (samples,) in ps.
        states: (samples, replicas): the state that each replica was in. Zero for metadynamics.
        values: (samples, replicas, columns), which `method.columns` names.
    """

    method: Method
    temperature: float
    steps: NDArray[np.int64]
    times: Floats
    states: NDArray[np.int64]
    values: Floats

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, kept: slice | NDArray[np.bool_]) -> Self:
        """Those of some steps, such as `samples[100::5]`."""
        arrays: dict[str, Any] = {name: getattr(self, name)[kept] for name in _ARRAYS}
        return replace(self, **arrays)

    def followed_by(self, later: Sequence["Samples"]) -> Self:
        """These and the `later` ones of the same run, as one."""
        parts = self, *later
        arrays: dict[str, Any] = {
            n: np.concatenate([getattr(p, n) for p in parts]) for n in _ARRAYS
        }
        return replace(self, **arrays)

    def column(self, name: str) -> Floats:
        """(samples, replicas) the values of one of `method.columns`."""
        return self.values[..., self.method.columns.index(name)]

    def by_state(self) -> Floats:
        """`values`, with a state in place of each replica."""
        holders = np.argsort(self.states, axis=1, kind="stable")
        return np.take_along_axis(self.values, holders[..., None], axis=1)

    def reduced_potentials(self) -> tuple[Floats, NDArray[np.int64]]:
        """pymbar's `u_kn`, (states, samples in all), and `N_k`, (states,).

        What is the same in all states is left out of the energies.
        """
        states = self.method.states
        if not states:
            raise ValueError("metadynamics has no states to give energies of")
        return self.by_state()[..., :states].T.reshape(states, -1), np.full(states, len(self))


_ARRAYS = "steps", "times", "states", "values"

"""exchange.csv: a row for each replica at each attempt to exchange temperatures."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..files.reading import FileError, PathLike, blame, read_text
from ..files.writing import GrowingFile, Mark
from ..model.arrays import Floats
from ..sampling.exchange import Ladder, enthalpy
from ..system import BOLTZMANN
from . import RunFolder, RunSettings

COLUMNS = (
    "step",
    "time_ps",
    "replica",
    "state",
    "thermostat_k",
    "potential_kj_mol",
    "volume_nm3",
    "partner",
    "accepted",
    "acceptance_rate",
    "round_trips",
)


class ExchangeWriter(GrowingFile):
    def __init__(self, path: PathLike, settings: RunSettings, resume: Mark | None) -> None:
        super().__init__(path, resume)
        self._temperatures, self._timestep = settings.temperatures or [], settings.timestep
        if resume is None:
            self._append((",".join(COLUMNS) + "\n").encode())

    def write(
        self,
        step: int,
        samples: Sequence[Sequence[float]],
        before: Sequence[int],
        partners: Mapping[int, int],
        ladder: Ladder,
    ) -> None:
        """`samples` are each replica's energy and volume, in the states `before` the attempt."""
        lines, rates, trips = [], ladder.acceptance, ladder.round_trips
        for replica, state in enumerate(before):
            attempt: list[object] = ["", "", ""]
            if (partner := partners.get(replica)) is not None:
                rate = rates[min(state, before[partner])]
                attempt = [partner, int(ladder.states[replica] != state), f"{rate:.4f}"]
            cells = [step, f"{step * self._timestep:.12g}", replica, state]
            cells += [self._temperatures[state], *samples[replica], *attempt, trips[replica]]
            lines.append(",".join(map(str, cells)) + "\n")
        self._append("".join(lines).encode())


@dataclass(frozen=True)
class Exchanges:
    """The samples of a replica exchange, each taken just before an attempt."""

    temperatures: Floats  # (states,), ascending, in K
    pressure: float | None  # in bar
    steps: NDArray[np.int64]  # (attempts,)
    replicas: NDArray[np.int64]  # (attempts, states): which replica was at each temperature
    potentials: Floats  # (attempts, states), in kJ/mol
    volumes: Floats  # (attempts, states), in nm^3
    acceptance: Floats  # (states - 1,): between each state and the next; NaN if never tried
    round_trips: NDArray[np.int64]  # of each replica

    def reduced_potentials(
        self, kept: slice | Sequence[int] = slice(None)
    ) -> tuple[Floats, NDArray[np.int64]]:
        """pymbar's `u_kn` and `N_k`, from the attempts that are `kept`.

        The samples are in the order of `potentials[kept].T.ravel()`.
        """
        samples = enthalpy(self.potentials[kept], self.volumes[kept], self.pressure)
        counts = np.full(len(self.temperatures), len(samples))
        return samples.T.ravel() / (BOLTZMANN * self.temperatures[:, None]), counts


def read_exchanges(path: PathLike) -> Exchanges:
    """From the folder of a run with --temperatures. An attempt still being written is left out."""
    folder = RunFolder(path)
    settings = folder.read_settings()
    if not settings.temperatures or settings.replica is not None:
        raise FileError(path, "it is not the folder that a run with --temperatures was given")
    text, count = read_text(folder.exchanges), settings.replicas
    with blame(folder.exchanges, "an exchange log"):
        header, *rows = csv.reader(text.splitlines())
        if tuple(header) != COLUMNS:
            raise ValueError(f"its first line must be {','.join(COLUMNS)}")
        rows = [row for row in rows[: None if text.endswith("\n") else -1] if row]
        rows = rows[: len(rows) - len(rows) % count]
        table = np.array([[float(cell or "nan") for cell in row] for row in rows])
        table = table.reshape(len(rows) // count, count, len(COLUMNS))
        column = dict(zip(COLUMNS, np.moveaxis(table, 2, 0), strict=True))
        if (column["replica"] != np.arange(count)).any():
            raise ValueError(f"each attempt must have a row for each of {count} replicas, in order")
        steps = np.array([int(row[0]) for row in rows[::count]], np.int64)
    holders = np.argsort(column["state"], axis=1)

    def by_state(name: str) -> Floats:
        return np.take_along_axis(column[name], holders, axis=1)

    tried = by_state("partner")[:, :-1] == holders[:, 1:]
    attempts, accepted = (
        tried.sum(axis=0),
        (tried & (by_state("accepted")[:, :-1] == 1)).sum(axis=0),
    )
    return Exchanges(
        np.array(settings.temperatures),
        settings.pressure,
        steps,
        holders,
        by_state("potential_kj_mol"),
        by_state("volume_nm3"),
        accepted / np.where(attempts, attempts, np.nan),
        column["round_trips"].max(axis=0, initial=0).astype(np.int64),
    )

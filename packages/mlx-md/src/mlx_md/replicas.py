"""The results of a replica exchange, sorted by temperature. See docs/replicas.md."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .files.reading import FileError, PathLike, blame, read_text
from .jobs import RunFolder
from .jobs.exchange_log import exchange_columns
from .model.arrays import Floats
from .model.units import thermal_energy
from .sampling.exchange import Sample, enthalpy

__all__ = ["Exchanges", "read_exchanges"]


@dataclass(frozen=True)
class Exchanges:
    """The samples of a replica exchange, each taken just before an attempt.

    A state is a place on the ladder of temperatures, counted from the lowest.

    Attributes:
        temperatures: (states,), ascending, in K.
        pressure: In bar, or None at constant volume.
        steps: (attempts,): the step of each attempt.
        replicas: (attempts, states): which replica was at each temperature.
        potentials: (attempts, states): its potential energy, in kJ/mol.
        volumes: (attempts, states): the volume of its box, in nm^3.
        acceptance: (states - 1,): the share of accepted swaps between each state and the next,
            or NaN if none was tried.
        round_trips: (replicas,): how often each has gone from the lowest temperature to the
            highest and back.
        surface_tension: In bar nm, summed over the interfaces.
        areas: (attempts, states): the area of the box in the xy plane, in nm^2. None without a
            surface tension.
    """

    temperatures: Floats
    pressure: float | None
    steps: NDArray[np.int64]
    replicas: NDArray[np.int64]
    potentials: Floats
    volumes: Floats
    acceptance: Floats
    round_trips: NDArray[np.int64]
    surface_tension: float = 0.0
    areas: Floats | None = None

    def reduced_potentials(
        self, kept: slice | Sequence[int] = slice(None)
    ) -> tuple[Floats, NDArray[np.int64]]:
        """(U + PV - tension x area) / kT of every sample at every temperature, for pymbar.

        Args:
            kept: Which attempts to use, such as `slice(100, None, 5)`.

        Returns:
            pymbar's `u_kn`, (states, samples), and `N_k`, (states,). The samples are in the order
            of `potentials[kept].T.ravel()`.
        """
        areas = 0.0 if self.areas is None else self.areas[kept]
        samples = Sample(self.potentials[kept], self.volumes[kept], areas)
        enthalpies = enthalpy(samples, self.pressure, self.surface_tension)
        counts = np.full(len(self.temperatures), len(enthalpies))
        return enthalpies.T.ravel() / thermal_energy(self.temperatures[:, None]), counts


def read_exchanges(path: PathLike) -> Exchanges:
    """Read the log of a replica exchange, also while it runs.

    Args:
        path: The folder that `mlx-md run --temperatures` was given as `--out`.

    Returns:
        Every attempt but one that is still being written.

    Raises:
        ValueError: The folder holds no such run, or its log is damaged.
    """
    folder = RunFolder(path)
    settings = folder.read_settings()
    if not settings.temperatures or settings.replica is not None:
        raise FileError(path, "it is not the folder that a run with --temperatures was given")
    steps, column = _read_columns(folder.exchanges, exchange_columns(settings), settings.replicas)
    holders = np.argsort(column["state"], axis=1)

    def by_state(name: str) -> Floats:
        return np.take_along_axis(column[name], holders, axis=1)

    # Of each state but the highest, with the next one.
    tried = by_state("partner")[:, :-1] == holders[:, 1:]
    accepted = tried & (by_state("accepted")[:, :-1] == 1)
    attempts = tried.sum(axis=0)
    return Exchanges(
        temperatures=np.array(settings.temperatures),
        pressure=settings.pressure,
        steps=steps,
        replicas=holders,
        potentials=by_state("potential_kj_mol"),
        volumes=by_state("volume_nm3"),
        acceptance=accepted.sum(axis=0) / np.where(attempts, attempts, np.nan),
        round_trips=column["round_trips"].max(axis=0, initial=0).astype(np.int64),
        surface_tension=settings.surface_tension,
        areas=by_state("area_nm2") if settings.surface_tension else None,
    )


def _read_columns(
    path: PathLike, names: tuple[str, ...], replicas: int
) -> tuple[NDArray[np.int64], dict[str, Floats]]:
    """The step of each whole attempt, with every digit, and each column as (attempts, replicas)."""
    text = read_text(path)
    with blame(path, "an exchange log"):
        header, *rows = csv.reader(text.splitlines())
        if tuple(header) != names:
            raise ValueError(f"its first line must be {','.join(names)}")
        if not text.endswith("\n"):
            rows = rows[:-1]
        rows = [row for row in rows if row]
        attempts = len(rows) // replicas
        rows = rows[: attempts * replicas]
        table = np.array([[float(cell or "nan") for cell in row] for row in rows])
        table = table.reshape(attempts, replicas, len(names))
        columns = dict(zip(names, np.moveaxis(table, 2, 0), strict=True))
        if (columns["replica"] != np.arange(replicas)).any():
            raise ValueError(
                f"each attempt must have a row for each of {replicas} replicas, in order"
            )
        return np.array([int(step) for step, *_ in rows[::replicas]], np.int64), columns

"""exchange.csv: a row for each replica at each attempt to exchange temperatures."""

from collections.abc import Mapping, Sequence

from ..files.reading import PathLike
from ..files.writing import GrowingFile, Mark
from ..sampling.exchange import Ladder, Sample
from .settings import RunSettings

_COLUMNS = (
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


def exchange_columns(settings: RunSettings) -> tuple[str, ...]:
    return (*_COLUMNS, "area_nm2") if settings.surface_tension else _COLUMNS


class ExchangeWriter(GrowingFile):
    def __init__(self, path: PathLike, settings: RunSettings, resume: Mark | None) -> None:
        super().__init__(path, resume)
        self._temperatures, self._timestep = settings.temperatures or [], settings.timestep
        self._columns = exchange_columns(settings)
        if resume is None:
            self._append((",".join(self._columns) + "\n").encode())

    def write(
        self,
        step: int,
        samples: Sequence[Sample],
        before: Sequence[int],
        partners: Mapping[int, int],
        ladder: Ladder,
    ) -> None:
        """`samples` are those of each replica, in the states `before` the attempt."""
        lines, rates, round_trips = [], ladder.acceptance, ladder.round_trips
        for replica, (state, sample) in enumerate(zip(before, samples, strict=True)):
            row = {
                "step": step,
                "time_ps": f"{step * self._timestep:.12g}",
                "replica": replica,
                "state": state,
                "thermostat_k": self._temperatures[state],
                "potential_kj_mol": sample.potential,
                "volume_nm3": sample.volume,
                "area_nm2": sample.area,
                "round_trips": round_trips[replica],
            }
            if (partner := partners.get(replica)) is not None:
                row["partner"] = partner
                row["accepted"] = int(ladder.states[replica] != state)
                row["acceptance_rate"] = f"{rates[min(state, before[partner])]:.4f}"
            lines.append(",".join(str(row.get(name, "")) for name in self._columns) + "\n")
        self._append("".join(lines).encode())

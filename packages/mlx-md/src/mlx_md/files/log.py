"""log.csv: one row for each report of a run."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral

import numpy as np

from ..model.arrays import Floats
from .reading import FileError, PathLike, blame, read_text
from .writing import GrowingFile, Mark

LOG_NAME = "log.csv"
LOG_COLUMNS = (
    "step",
    "time_ps",
    "potential_kj_mol",
    "kinetic_kj_mol",
    "total_kj_mol",
    "temperature_k",
    "volume_nm3",
    "density_g_ml",
    "ns_per_day",
)


class LogWriter(GrowingFile):
    """Writes the standard columns, then `extra` ones. Each row reaches the file at once.

    The standard ones are step, time_ps, potential_kj_mol, kinetic_kj_mol, total_kj_mol,
    temperature_k, volume_nm3, density_g_ml and ns_per_day. A `with` block closes the file.

    Args:
        path: A new file, unless `resume` is given.
        extra: The names of further columns, of letters, digits and underscores.
        resume: A mark of the file at `path`, which is cut back to it and continued.

    Attributes:
        columns: The names of all columns, in order.
    """

    def __init__(
        self, path: PathLike, extra: Sequence[str] = (), *, resume: Mark | None = None
    ) -> None:
        self.columns = (*LOG_COLUMNS, *extra)
        for name in extra:
            if not re.fullmatch(r"[A-Za-z]\w*", name) or self.columns.count(name) > 1:
                raise ValueError(f"the column {name!r} needs its own name of letters, digits and _")
        super().__init__(path, resume)
        header = (",".join(self.columns) + "\n").encode()
        if resume is None:
            self._append(header)
            return
        self._stream.seek(0)
        if self._stream.readline() != header:
            self.close()
            raise FileError(path, "cannot be continued with other columns")

    def write(self, row: Mapping[str, float | None]) -> None:
        """Add a row.

        Args:
            row: A value for every column, by its name. None leaves the cell empty.
        """
        if odd := set(row) ^ set(self.columns):
            raise FileError(self.path, f"the row and the columns differ in {sorted(odd)}")
        self._append(as_line(row[name] for name in self.columns))


def as_line(values: Iterable[float | None]) -> bytes:
    """Whole numbers keep every digit, and None leaves a cell empty."""
    cells = (
        "" if value is None else format(value, "d" if isinstance(value, Integral) else ".12g")
        for value in values
    )
    return (",".join(cells) + "\n").encode()


def read_log(path: PathLike) -> dict[str, Floats]:
    """Read the log of a run, also while that goes on.

    Args:
        path: The file, such as `run/log.csv`.

    Returns:
        Each column by its name, which ends in its unit, as (rows,) float64. An empty cell is NaN,
        and a row that is still being written is left out.
    """
    text = read_text(path)
    with blame(path, "the log of a run"):
        rows = [row for row in csv.reader(io.StringIO(text)) if row]
        if not rows or not set(LOG_COLUMNS) <= set(rows[0]):
            raise ValueError(f"its first line must name the columns {','.join(LOG_COLUMNS)}")
        names, *rows = rows
        if rows and not text.endswith("\n") and len(rows[-1]) < len(names):
            rows.pop()
        for number, row in enumerate(rows, 1):
            if len(row) != len(names):
                raise ValueError(f"row {number} has {len(row)} cells for {len(names)} columns")
        table = np.array([[float(cell or "nan") for cell in row] for row in rows])
        return dict(zip(names, table.reshape(-1, len(names)).T, strict=True))

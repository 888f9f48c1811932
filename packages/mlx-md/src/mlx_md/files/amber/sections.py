"""The sections of a prmtop: each a %FLAG, a Fortran %FORMAT, and values in fixed columns."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...model.arrays import Floats, Indices
from ...model.topology import Names
from ..reading import LARGEST_NUMBER, LineError, quoted

_FLAG = re.compile(r"\n%FLAG[ \t]+(\S+)")
_FORMAT = re.compile(r"%FORMAT *\( *(\d{0,2}) *\(?([AIEFDG])([1-9]\d?)\b", re.IGNORECASE)


class Sections:
    """Reads each section when it is asked for, so that those of no use may hold anything."""

    def __init__(self, text: str) -> None:
        self._text = f"\n{text}"
        flags = list(_FLAG.finditer(self._text))
        ends = [*(flag.start() for flag in flags[1:]), len(self._text)]
        self._spans: dict[str, tuple[int, int]] = {}
        for flag, end in zip(flags, ends, strict=False):
            if flag[1] in self._spans:
                line = self._text.count("\n", 0, flag.end())
                raise LineError(line, f"the section {flag[1]} occurs twice")
            self._spans[flag[1]] = flag.end(), end

    def __contains__(self, name: str) -> bool:
        return name in self._spans

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def ends_with(self, name: str) -> bool:
        return name in self and self._spans[name][1] == len(self._text)

    def is_empty(self, name: str) -> bool:
        """Whether the section is absent, or holds nothing."""
        return name not in self or not self._rows(name)[0]

    def fault(self, name: str, cause: str, index: int | None = None) -> LineError:
        """An error at the line of a section's value, or with no `index` at that of its %FLAG."""
        start, end = self._spans[name]
        line = self._text.count("\n", 0, start)
        if index is not None:
            rows, width, _ = self._rows(name)
            row = np.searchsorted(np.cumsum([-(-len(row) // width) for row in rows]), index + 1)
            lines = self._text[start:end].split("\n")
            line += [n for n, text in enumerate(lines) if n and _holds_values(text)][row]
        return LineError(line, f"{name} {cause}")

    def names(self, name: str, count: int) -> Names:
        rows, width, per_line = self._rows(name)
        text = "".join([row.ljust(width * per_line) for row in rows[:-1]] + rows[-1:])
        names = [text[n : n + width].strip() for n in range(0, len(text), width)]
        self._check_count(name, len(names), count)
        return np.array(names, np.str_)

    def floats(self, name: str, count: int | None = None) -> Floats:
        return self._numbers(name, count, np.float64)

    def integers(self, name: str, count: int | None = None) -> NDArray[np.int64]:
        return self._numbers(name, count, np.int64)

    def indices(self, name: str, values: NDArray[np.int64], limits: Any) -> Indices:
        """`values` of this section, counted from 0, if each is from 1 to its entry in `limits`."""
        self.require(name, (values >= 1) & (values <= limits), "refers to what the file lacks")
        return (values - 1).astype(np.int32)

    def require(self, name: str, valid: NDArray[np.bool_], cause: str) -> None:
        """Raise at the first of a section's values that is not `valid`."""
        if not valid.all():
            raise self.fault(name, cause, int(valid.argmin()))

    def _rows(self, name: str) -> tuple[list[str], int, int]:
        """The lines with values, the width of a value, and the number of them in a full line."""
        if name not in self:
            raise ValueError(f"it is cut off or incomplete: there is no section {name}")
        start, end = self._spans[name]
        if not (form := _FORMAT.search(self._text, start, end)):
            raise self.fault(name, "is cut off, or has no valid %FORMAT")
        lines = self._text[start:end].split("\n")[1:]
        return (
            [line.rstrip() for line in lines if _holds_values(line)],
            int(form[3]),
            int(form[1] or 1),
        )

    def _numbers(self, name: str, count: int | None, kind: Any) -> NDArray[Any]:
        if count == 0 and name not in self:
            return np.zeros(0, kind)
        rows, width, _ = self._rows(name)
        lengths = np.array(list(map(len, rows)), np.int64)
        if (ragged := lengths % width != 0).any():
            cause = f"is cut off, or its columns are not {width} wide"
            raise self.fault(name, cause, lengths[: ragged.argmax()].sum() // width)
        text = "".join(rows).replace("D", "E").encode("ascii", "replace")
        cells = np.frombuffer(text, f"S{width}")
        try:
            values: NDArray[Any] = cells.astype(kind)
        except (ValueError, OverflowError):
            index = _first_unreadable(cells, kind)
            cause = f"has {quoted(cells[index].decode())} for a number"
            raise self.fault(name, cause, index) from None
        self._check_count(name, len(values), count)
        self.require(
            name, abs(values) < LARGEST_NUMBER, "has a number that is not finite, or far too large"
        )
        return values

    def _check_count(self, name: str, found: int, count: int | None) -> None:
        if count is not None and found != count:
            fault = "is cut off" if found < count else "is too long"
            raise self.fault(name, f"{fault}: it has {found} values, and should have {count}")


def _holds_values(line: str) -> bool:
    return bool(line) and line[0] != "%" and not line.isspace()


def _first_unreadable(cells: NDArray[Any], kind: Any) -> int:
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            cells[low:middle].astype(kind)
            low = middle
        except (ValueError, OverflowError):
            high = middle
    return low

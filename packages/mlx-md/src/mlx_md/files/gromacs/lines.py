"""The lines of a section, split into words or numbers all at once, and faults that name a line.

A topology may have ten million lines, so none of this loops over them in Python.
"""

import math
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...model.arrays import Floats
from ..reading import quoted

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

# A place is a line's number plus this many times the number of its file.
LINES_OF_A_FILE = 1 << 32
_LONGEST_WORD = 100
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
# grompp stops reading a line's numbers at the first word, and takes the rest for a remark.
_REMARK = re.compile(r"(?<!\S)(?!nan\b|inf)[!-*,/:-~].*", re.IGNORECASE)


class Fault(ValueError):
    """What is wrong with the line at `place`."""

    def __init__(self, place: int, cause: str) -> None:
        super().__init__(cause)
        self.place = int(place)


def refuse(wrong: Flags, places: Integers, cause: str | Callable[[int], str]) -> None:
    """Raise a Fault for the first row that is `wrong`. A function as `cause` gets that row."""
    if wrong.any():
        row = int(wrong.reshape(len(wrong), -1).any(axis=1).argmax())
        raise Fault(places[row], cause if isinstance(cause, str) else cause(row))


class Block(NamedTuple):
    """Consecutive lines of a file, without comments, of which the first is at `place`."""

    place: int
    text: str

    def lines(self) -> Iterator[tuple[int, list[str]]]:
        """The place and the words of each line that has any."""
        for place, line in enumerate(self.text.split("\n"), self.place):
            if words := line.split():
                yield place, words


def number(word: str, place: int) -> float:
    if not _NUMBER.fullmatch(word) or not math.isfinite(value := float(word)):
        raise Fault(place, f"{quoted(word)} is not a number")
    return value


def whole_number(word: str, place: int) -> int:
    if not re.fullmatch(r"[+-]?\d{1,18}", word, re.ASCII):
        raise Fault(place, f"{quoted(word)} is not a whole number")
    return int(word)


def leading_numbers(words: list[str], place: int) -> list[float]:
    """The numbers up to any remark."""
    values = []
    for word in words:
        if _REMARK.match(word):
            break
        values.append(number(word, place))
    return values


@dataclass(frozen=True)
class Rows:
    """Those lines of some blocks that have words. All arrays but `items` have a value for each.

    Attributes:
        items: The words or the numbers of all lines, in order.
        starts: Where each line's items start.
        counts: How many it has.
        places: Its place.
        blocks: The index of its block.
        sources: The blocks, for messages.
    """

    items: NDArray[Any]
    starts: Integers
    counts: Integers
    places: Integers
    blocks: Integers
    sources: list[Block]

    def __len__(self) -> int:
        return len(self.starts)

    def columns(self, first: int, count: int, rows: Any = slice(None)) -> NDArray[Any]:
        """(rows, count) items. Those past the end of a line have no meaning."""
        taken: NDArray[Any] = self.items.take(
            self.starts[rows, None] + np.arange(first, first + count), mode="clip"
        )
        return taken

    def text(self, row: int) -> str:
        block = self.sources[self.blocks[row]]
        return quoted(" ".join(block.text.split("\n")[self.places[row] - block.place].split()))


def split_words(blocks: list[Block]) -> Rows:
    text = "\n".join(block.text for block in blocks)
    return Rows(np.array(text.split(), object), *_layout(text, blocks), blocks)


def split_numbers(blocks: list[Block], remarks: bool = True) -> Rows:
    """Lines of finite numbers. With `remarks`, the first word that is not a number ends a line."""
    text = "\n".join(block.text for block in blocks)
    starts, counts, places, owners = _layout(text, blocks)
    values = _numbers(text, counts.sum())
    if values is None and remarks:
        text, before = _REMARK.sub("", text), places
        starts, counts, places, owners = _layout(text, blocks)
        refuse(~np.isin(before, places), before, "this line does not start with an atom's number")
        values = _numbers(text, counts.sum())
    if values is None:
        words = text.split()
        values = as_numbers(np.array(words, object), np.repeat(places, counts))
    return Rows(values, starts, counts, places, owners, blocks)


def as_numbers(words: NDArray[np.object_], places: Integers) -> Floats:
    """The finite numbers that `words` are."""
    values = _numbers(" ".join(words.tolist()), len(words))
    if values is None:
        values = np.array(list(map(number, words.tolist(), places.tolist())))
    return values


def _numbers(text: str, count: int) -> Floats | None:
    """None unless `text` is `count` finite numbers."""
    if not count:
        return np.empty(0)
    whole = not any(character in text for character in ".eE+-")  # these are read much faster
    try:
        with warnings.catch_warnings(action="error"):  # older versions of NumPy only warn
            values = np.fromstring(text, np.int64 if whole else np.float64, sep=" ")
    except (ValueError, DeprecationWarning):
        return None
    sound = len(values) == count and np.isfinite(values).all()
    return values.astype(np.float64, copy=False) if sound else None


def _layout(text: str, blocks: list[Block]) -> tuple[Integers, Integers, Integers, Integers]:
    """The starts, counts, places and blocks of `Rows`."""
    characters = np.frombuffer(f" {text}\n".encode(), np.uint8)
    blank = characters <= ord(" ")
    words = np.flatnonzero(blank[:-1] & ~blank[1:])
    ends = np.searchsorted(words, np.flatnonzero(characters == ord("\n")))
    counts = np.diff(ends, prepend=0)
    lines = np.flatnonzero(counts)
    first_lines = np.cumsum([0, *(block.text.count("\n") + 1 for block in blocks)])
    owners = np.searchsorted(first_lines, lines, side="right") - 1
    places = np.array([block.place for block in blocks], np.int64)[owners]
    return (ends - counts)[lines], counts[lines], places + lines - first_lines[owners], owners


def as_names(words: NDArray[np.object_], places: Integers) -> NDArray[np.str_]:
    longest = max(words.tolist(), key=len, default=" ")
    if len(longest) > _LONGEST_WORD:
        refuse(words == longest, places, f"the name {quoted(longest)} is too long")
    return words.astype(f"U{len(longest)}")


def distinct_rows(table: NDArray[Any]) -> tuple[Integers, Integers]:
    """The first row of each kind in a `table` of whole numbers from zero, and each row's kind."""
    keys, size = np.zeros(len(table), np.int64), 1
    for column in table.T:
        width = int(column.max(initial=0)) + 1
        if size * width >= 2**63:
            keys, size = np.unique(keys, return_inverse=True)[1], len(table)
        keys *= width
        keys += column
        size *= width
    if size > len(table):
        _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
        return firsts, kinds
    firsts = np.full(size, len(table))  # there are few keys, so no need to sort
    np.minimum.at(firsts, keys, np.arange(len(table)))
    found = firsts < len(table)
    return firsts[found], (np.cumsum(found) - 1)[keys]


def look_up(keys: NDArray[Any], values: Floats, wanted: NDArray[Any]) -> Floats:
    """For each row of `wanted`, the value of the first row of `keys` that equals it, or NaN."""
    firsts, kinds = distinct_rows(np.concatenate([keys, wanted]))
    found: Floats = np.append(values, np.nan)[np.minimum(firsts[kinds[len(keys) :]], len(keys))]
    return found


def ranges(starts: Integers, counts: Integers) -> Integers:
    """The `counts` whole numbers from each of `starts`, one range after the other."""
    numbers: Integers = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return numbers + np.arange(len(numbers))

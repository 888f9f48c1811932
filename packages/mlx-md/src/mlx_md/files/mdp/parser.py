"""The lines of an mdp file, read by grompp's rules."""

import difflib
import math
import re
from collections.abc import Sequence
from pathlib import Path
from textwrap import shorten
from typing import NamedTuple, NoReturn

from ..reading import FileError, PathLike, quoted, read_text
from .keys import FAMILIES, HONOURED, NO_BEARING, REFUSED, RENAMED

_MOST_CHARACTERS = 1 << 20
_LONGEST_VALUE = 80  # characters, in a message
_WHOLE = re.compile(r"[+-]?[0-9]{1,19}")
_REAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


def _bare(word: str) -> str:
    """Case, dashes and underscores count for nothing, in keys and in choices."""
    return word.lower().replace("-", "").replace("_", "")


_DEFAULTS = HONOURED | NO_BEARING
_KEYS = {_bare(key): key for key in (*_DEFAULTS, *REFUSED)}
_KEYS |= {_bare(old): new for old, new in RENAMED.items()}
_FAMILIES = tuple(map(_bare, FAMILIES))


class _Entry(NamedTuple):
    line: int
    spelling: str  # of the key
    value: str


class Mdp:
    """The keys of an mdp file, each with its value or else GROMACS's default.

    Raises:
        ValueError: For a line that grompp would not take, or a feature that mlx-md lacks.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._entries: dict[str, _Entry] = {}
        text = read_text(path, _MOST_CHARACTERS + 1)
        if len(text) > _MOST_CHARACTERS:
            raise FileError(path, f"an mdp file may have {_MOST_CHARACTERS:,} characters at most")
        if not text.strip():
            raise FileError(path, "the file is empty")
        for number, line in enumerate(text.split("\n"), 1):
            if content := line.partition(";")[0].strip():
                self._add(number, content)
        for key in self._entries:
            self._check(key)

    def has(self, key: str) -> bool:
        return key in self._entries

    def words(self, key: str) -> list[str]:
        return self._entries[key].value.split() if self.has(key) else []

    def choice(self, key: str) -> str:
        """As keys.py spells it."""
        choices = _DEFAULTS[key]
        assert isinstance(choices, tuple)
        return self.one_of(key, self._entries[key].value, choices) if self.has(key) else choices[0]

    def one_of(self, key: str, word: str, choices: Sequence[str]) -> str:
        for choice in choices:
            if _bare(choice) == _bare(word):
                return choice
        self.refuse(key, f"GROMACS takes one of {', '.join(choices)}")

    def number(self, key: str, least: float = -math.inf, most: float = math.inf) -> float:
        if not self.has(key):
            default = _DEFAULTS[key]
            assert isinstance(default, int | float)
            return default
        return self._number(key, self._entries[key].value, least, most)

    def numbers(self, key: str, least: float = -math.inf, most: float = math.inf) -> list[float]:
        return [self._number(key, word, least, most) for word in self.words(key)]

    def count(self, key: str, least: int = -(2**63), most: int = 2**63 - 1) -> int:
        if not self.has(key):
            return int(self.number(key))
        if not _WHOLE.fullmatch(value := self._entries[key].value):
            self.refuse(key, "it must be one whole number, in digits alone")
        if not least <= int(value) <= most:
            self.refuse(key, f"it must be from {least:,} to {most:,}")
        return int(value)

    def stated(self, key: str) -> str:
        """The key with its value, as the file has them."""
        if self.has(key):
            _, spelling, value = self._entries[key]
            return f"{spelling} = {shorten(value, _LONGEST_VALUE, placeholder=' ...')}"
        default = _DEFAULTS[key]
        return f"{key} = {default[0] if isinstance(default, tuple) else default}"

    def refuse(self, key: str, cause: str) -> NoReturn:
        if self.has(key):
            self._refuse_line(self._entries[key].line, f"{self.stated(key)}: {cause}")
        absent = "is absent" if _DEFAULTS[key] == "" else f"is absent, so {self.stated(key)}"
        raise FileError(self.path, f"{key} {absent}: {cause}")

    def _refuse_line(self, number: int, cause: str) -> NoReturn:
        raise FileError(self.path, cause, number)

    def _add(self, number: int, line: str) -> None:
        spelling, equals, value = (part.strip() for part in line.partition("="))
        if not (spelling and equals):
            self._refuse_line(number, f"{quoted(line)} is not of the form key = value")
        bare = _bare(spelling)
        if not value or (bare not in _KEYS and bare.startswith(_FAMILIES)):
            return
        if bare not in _KEYS:
            close = difflib.get_close_matches(bare[:_LONGEST_VALUE], _KEYS, n=1, cutoff=0.8)
            hint = f"; did you mean {_KEYS[close[0]]}?" if close else ""
            self._refuse_line(number, f"{quoted(spelling)} is no key of an mdp file{hint}")
        if first := self._entries.get(_KEYS[bare]):
            self._refuse_line(number, f"{spelling} is set already, in line {first.line}")
        self._entries[_KEYS[bare]] = _Entry(number, spelling, value)

    def _check(self, key: str) -> None:
        if key in REFUSED:
            if not self._is_off(key):
                self.refuse(key, f"this asks for {REFUSED[key][1]}, which mlx-md does not have")
        elif isinstance(_DEFAULTS[key], tuple):
            self.choice(key)
        elif isinstance(_DEFAULTS[key], int):
            self.count(key)
        elif isinstance(_DEFAULTS[key], float):
            self.number(key)

    def _is_off(self, key: str) -> bool:
        off, value = REFUSED[key][0], _bare(self._entries[key].value)
        if off == "0":
            return not any(self.numbers(key))
        return value == off or (off == "no" and value in ("false", "0"))

    def _number(self, key: str, word: str, least: float, most: float) -> float:
        if not (_REAL.fullmatch(word) and math.isfinite(value := float(word))):
            self.refuse(key, f"{quoted(word)} is not a number such as 1.5 or 4.5e-5")
        if not least <= value <= most:
            span = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
            self.refuse(key, f"it must be {span}")
        return value

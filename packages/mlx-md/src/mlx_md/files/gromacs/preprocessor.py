"""grompp's preprocessor: includes, defines, conditions, continued lines and comments."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ..reading import quoted, read_text
from .lines import LINES_OF_A_FILE, Block, Fault

# Far beyond any real topology. They end includes and macros that multiply without bound.
_DEEPEST_INCLUDE, _MOST_INCLUDES_OF_A_FILE, _LONGEST_EXPANSION = 50, 10_000, 4096
_PART = 1 << 18  # characters of a block, so that it stays in the processor's cache

_DIRECTIVE = re.compile(r"\n[ \t]*#[ \t]*(\S*)(.*)")
_CONTINUED = re.compile(r"\\[ \t]*\n(?:.*\\[ \t]*\n)*.*")
_OPEN_END = re.compile(r"\\[ \t]*\Z")
_WORD = re.compile(r"[A-Za-z_](?<!\w.)\w*", re.ASCII)
_ONLY_WORDS = re.sub(rb"\W", b" ", bytes(range(256)))  # a table for `translate`


class _Macro(NamedTuple):
    rank: int  # macros are applied once each, in the order of their first definitions
    value: str


class Preprocessor:
    """Gives the text of a topology and its includes in blocks, with macros replaced.

    Attributes:
        paths: The files that have been opened, by the number that a place has for them.
        unused: The names among `defines` that no line has tested or used so far.
    """

    def __init__(self, defines: Mapping[str, str], include_dirs: Sequence[Path]) -> None:
        self.paths: list[Path] = []
        self.unused = dict.fromkeys(defines)
        self._folders = [*include_dirs, *library_folders()]
        self._macros: dict[str, _Macro] = {}
        self._odd_names: set[str] = set()  # those that are not one word
        self._stems: set[bytes] = set()  # of the names that have had a value
        self._expansions: dict[str, str] = {}
        self._ranks = count()
        self._open: list[Path] = []
        self._includes: Counter[Path] = Counter()
        self._continued = ""
        for name, value in defines.items():
            if name.split() != [name] or not f"{name}{value}".isprintable():
                raise ValueError(f"{quoted(f'{name}={value}')} cannot be defined")
            self._define(name, value)

    def defines(self, name: str) -> bool:
        """Whether `name` is defined at the block that was given last."""
        return name in self._macros

    def blocks(self, path: Path) -> Iterator[Block]:
        text = f"\n{read_text(path)}\n"  # so that each line is between two newlines
        place, start = len(self.paths) * LINES_OF_A_FILE, 0
        self.paths.append(path)
        self._open.append(path.resolve())
        # For each open #ifdef, its place and whether it holds; None inside one that does not.
        conditions: list[tuple[int, bool | None]] = []
        for match in _DIRECTIVE.finditer(text, 0, text.find("\n", text.rfind("#") + 1)):
            active = not conditions or bool(conditions[-1][1])
            if active and match.start() > start:
                yield from self._parts(place + 1, text, start + 1, match.start())
            place += text.count("\n", start, match.end())
            start, name, argument = match.end(), match[1], match[2].strip()
            if (
                active
                and name in ("ifdef", "ifndef", "include", "define", "undef")
                and not argument
            ):
                raise Fault(place, f"#{name} needs a name")
            if name in ("ifdef", "ifndef"):
                holds = self._tests(argument) == (name == "ifdef") if active else None
                conditions.append((place, holds))
            elif name in ("else", "endif"):
                if not conditions:
                    raise Fault(place, f"#{name} has no #ifdef")
                opened, holds = conditions.pop()
                if name == "else":
                    conditions.append((opened, None if holds is None else not holds))
            elif active:
                yield from self._obey(name, argument, path, place)
        if conditions:
            raise Fault(conditions[-1][0], "this #ifdef has no #endif")
        self._open.pop()
        yield from self._parts(place + 1, text, start + 1, len(text))

    def _tests(self, name: str) -> bool:
        self.unused.pop(name, None)
        return name in self._macros

    def _obey(self, name: str, argument: str, path: Path, place: int) -> Iterator[Block]:
        if name == "include":
            yield from self.blocks(self._included(argument, path, place))
        elif name == "define":
            self._define(*argument.split(maxsplit=1))
        elif name == "undef":
            self._macros.pop(argument, None)
            self._expansions.clear()
        else:
            raise Fault(place, f"{quoted(f'#{name} {argument}')} is not a directive of grompp's")

    def _define(self, name: str, value: str = "") -> None:
        rank = self._macros[name].rank if name in self._macros else next(self._ranks)
        self._macros[name] = _Macro(rank, value)
        self._expansions.clear()
        if value:
            self._stems.update(_stems(name))
            if not _WORD.fullmatch(name):
                self._odd_names.add(name)

    def _included(self, argument: str, path: Path, place: int) -> Path:
        match = re.match(r'["<]([^"<>]*)', argument)
        if not match:
            raise Fault(place, f"the name in #include {quoted(argument)} needs quotes")
        folders = [path.parent, *self._folders, self.paths[0].parent]
        found = next((f / match[1] for f in folders if os.path.isfile(f / match[1])), None)
        if found is None:
            raise Fault(
                place,
                f"the included file {quoted(match[1])} is not beside this one, in an include "
                "folder that you gave, in GMXLIB, or in an installed GROMACS",
            )
        resolved = found.resolve()
        self._includes[resolved] += 1
        if resolved in self._open:
            raise Fault(place, f"{found.name} includes itself")
        if len(self._open) > _DEEPEST_INCLUDE:
            raise Fault(place, f"includes are nested more than {_DEEPEST_INCLUDE} deep")
        if self._includes[resolved] > _MOST_INCLUDES_OF_A_FILE:
            raise Fault(place, f"{found.name} is included over {_MOST_INCLUDES_OF_A_FILE:,} times")
        return found

    def _parts(self, place: int, text: str, start: int, end: int) -> Iterator[Block]:
        while start <= end:
            cut = text.find("\n", start + _PART, end)
            part = text[start : end if cut < 0 else cut]
            yield self._block(place, part)
            place, start = place + part.count("\n") + 1, start + len(part) + 1

    def _block(self, place: int, text: str) -> Block:
        """Lines keep their numbers: one that is continued takes the text of those that follow."""
        text, self._continued = self._continued + text, ""
        if "\\" in text:
            text = _CONTINUED.sub(_joined, text)
            if _OPEN_END.search(text.rstrip("\n")):  # it goes on in the next block
                text, _, last = text.rstrip().rpartition("\n")
                self._continued = f"{last[:-1]} "
        text = _uncommented(text)
        # The search is slow, so text that cannot hold a macro is spared it.
        if self._odd_names or (self._stems and not self._stems.isdisjoint(_stems(text))):
            # A comment in a macro's value hides the rest of the line too.
            text = _uncommented(self._names().sub(partial(self._replacement, place), text))
        return Block(place, text if text.isascii() else re.sub(r"[^\S\n]", " ", text))

    def _replacement(self, place: int, match: re.Match[str]) -> str:
        name = match[0]
        if name not in self._macros:
            return name
        if name not in self._expansions:
            self._expansions[name] = self._expanded(name)
            if len(self._expansions[name]) > _LONGEST_EXPANSION:
                line = place + match.string.count("\n", 0, match.start())
                raise Fault(line, f"{name} stands for over {_LONGEST_EXPANSION} characters")
        return self._expansions[name]

    def _names(self) -> re.Pattern[str]:
        """Finds whatever may be a macro's name."""
        if not self._odd_names:
            return _WORD
        odd = "|".join(map(re.escape, sorted(self._odd_names, key=len, reverse=True)))
        return re.compile(rf"(?<!\w)(?:{odd})(?!\w)|{_WORD.pattern}", re.ASCII)

    def _expanded(self, text: str) -> str:
        """A macro in a macro's value is replaced only if it was defined later."""
        names, rank = self._names(), -1
        while len(text) <= _LONGEST_EXPANSION:
            macros = {name: self._macros.get(name) for name in names.findall(text)}
            due = [(m, name) for name, m in macros.items() if m and m.value and m.rank > rank]
            if not due:
                break
            (rank, value), name = min(due)
            self.unused.pop(name, None)
            text = value.join(re.split(rf"(?<!\w){re.escape(name)}(?!\w)", text, flags=re.ASCII))
        return text


def _stems(text: str) -> list[bytes]:
    """Its words without their digits, which leaves nothing of a number."""
    return text.encode().translate(_ONLY_WORDS, b"0123456789").split()


def _uncommented(text: str) -> str:
    return re.sub(r";.*", "", text) if ";" in text else text


def _joined(match: re.Match[str]) -> str:
    text, breaks = re.subn(r"\\[ \t]*\n", " ", match[0])
    return text + "\n" * breaks


def library_folders() -> list[Path]:
    """Those of GMXLIB, and then the force fields of any GROMACS that is installed."""
    folders = [Path(f) for f in os.environ.get("GMXLIB", "").split(os.pathsep) if f]
    if data := os.environ.get("GMXDATA"):
        folders.append(Path(data, "top"))
    programs = filter(None, map(shutil.which, ("gmx", "gmx_mpi", "gmx_d", "gmx_mpi_d")))
    roots = [Path(program).resolve().parent.parent for program in programs]
    if programs_folder := os.environ.get("GMXBIN"):
        roots.append(Path(programs_folder).parent)
    return folders + [root / "share/gromacs/top" for root in (*roots, Path("/usr/local/gromacs"))]

"""Finding the topology and parameter lines in CHARMM's files, scripts and lists of files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..reading import FileError, quoted, read_text

_FLAGS = re.MULTILINE | re.IGNORECASE
_TERMS = r"^(?:(?:ATOM|BOND|ANGL|THET|DIHE|PHI|IMPR|IMPH|CMAP|NBFI)\w*$|NONB|NBON)"
_READ = re.compile(r"read\s+(rtf|para)", _FLAGS)
# How a script names another file.
_REFERENCE = re.compile(
    r"""(?:stre\w*|(?:open|read)\b(?!.*\swrit\w*\s).*\sname)\s+(?:"(.+)"|(\S+))""", _FLAGS
)
_DEEPEST = 20  # files that list each other


class Line(NamedTuple):
    """One statement, without its comment and with its continuation lines."""

    path: Path
    number: int
    text: str

    def fault(self, cause: str) -> FileError:
        return FileError(self.path, f"{cause}: {quoted(self.text)}", self.number)


@dataclass
class Block:
    """What one READ command of CHARMM takes in."""

    is_topology: bool
    flexible: bool = False
    lines: list[Line] = field(default_factory=list)


def read_blocks(paths: Sequence[Path]) -> list[Block]:
    """Those of topology files, then parameter files, then streams, each in the order given."""
    found: dict[Path, tuple[int, list[Block]]] = {}
    for path in paths:
        _read(path, (), found)
    return [block for _, blocks in sorted(found.values(), key=lambda f: f[0]) for block in blocks]


def _read(path: Path, within: tuple[Path, ...], found: dict[Path, tuple[int, list[Block]]]) -> None:
    """Add the place in the order of kinds and the blocks of `path`, and of the files it names."""
    if path.resolve() in found:
        return
    lines = list(_statements(path))
    text = "\n".join(line.text for line in lines)
    has_terms = re.search(_TERMS, text, _FLAGS)
    if re.search(r"^(?:read\s+(?:rtf|para)|stre\w*[ \t]|open[ \t])", text, _FLAGS):
        place, (blocks, references) = 2, _script(lines)
    elif re.search(r"^(?:RESI|PRES)\w*\s" if has_terms else r"^(?:RESI|PRES|MASS)\s", text, _FLAGS):
        place, blocks, references = 0, [Block(True, lines=lines)], []
    elif has_terms:
        place, blocks, references = 1, [Block(False, lines=lines)], []
    else:
        place, blocks = 2, []
        references = [(line, line.text) for line in lines if line.text[0] != "*"]
        if not references or not all(re.search(r"\.[A-Za-z]+$", name) for _, name in references):
            raise FileError(path, "not a CHARMM topology, parameter or stream file, or a list")
    within = (*within, path.resolve())
    for line, name in references:
        if not (path.parent / name).is_file():
            raise FileError(
                path, f"it lists {name}, which is not in {path.parent.resolve()}", line.number
            )
        if (path.parent / name).resolve() in within or len(within) > _DEEPEST:
            raise line.fault("it lists itself, or its lists are nested too deeply")
        _read(path.parent / name, within, found)
    found[path.resolve()] = place, blocks


def _statements(path: Path) -> Iterator[Line]:
    parts: list[str] = []
    for number, line in enumerate([*read_text(path).split("\n"), ""], 1):
        text = " ".join(line.partition("!")[0].split())
        if text.endswith(" -") and text[0] != "*":
            parts.append(text[:-2])
            continue
        if text := " ".join([*parts, text]).strip():
            yield Line(path, number - len(parts), text)
        parts = []


def _script(lines: list[Line]) -> tuple[list[Block], list[tuple[Line, str]]]:
    """The blocks in a script, and the files that it names. Conditions are taken to hold."""
    blocks: list[Block] = []
    references = []
    inside, conditions = False, 0
    for line in lines:
        words = line.text.upper().split()
        read = _READ.match(line.text)
        if read and not {"UNIT", "NAME"} & set(words):
            flexible = any(word.startswith("FLEX") for word in words)
            blocks.append(Block(read[1].upper() == "RTF", flexible))
            inside = True
        elif inside:
            blocks[-1].lines.append(line)
            inside = words[0] != "END"
        elif reference := _REFERENCE.match(line.text):
            references.append((line, reference[1] or reference[2]))
        elif words[0] == "IF" and words[-1] == "THEN":
            conditions += 1
        elif words[0] == "ENDIF":
            conditions -= 1
        elif words[0][:4] in ("RETU", "STOP") and not conditions:
            break
    return blocks, references

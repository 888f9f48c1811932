"""Residue numbers past 9,999, which each program fits into the PDB's four columns in its own way.

Hybrid-36, the convention of cctbx, goes on with A000 to ZZZZ and then a000. OpenMM goes on with
A000 to FFFF and round again, and VMD with the plain hexadecimal 2710. Others write asterisks.
"""

import re
from collections.abc import Callable

_LAST = 9999
_HYBRID_BLOCK = 26 * 36**3
_ROUND = 16**4


def _decimal(text: str, _: int) -> int | None:
    return int(text) if re.fullmatch("-?[0-9]+", text) else None


def _hybrid_36(text: str, _: int) -> int | None:
    if not re.fullmatch("[A-Z][0-9A-Z]{3}|[a-z][0-9a-z]{3}", text):
        return None
    return int(text, 36) - int("A000", 36) + _LAST + 1 + _HYBRID_BLOCK * text[0].islower()


def _openmm(text: str, previous: int) -> int | None:
    if not re.fullmatch("[0-9A-F]+", text):
        return None
    number = (int(text, 16) - 0xA000) % _ROUND + _LAST + 1
    return number + _ROUND * max(round((previous - number) / _ROUND), 0)


def _vmd(text: str, _: int) -> int | None:
    return int(text, 16) if re.fullmatch("[0-9a-fA-F]+", text) and int(text, 16) > _LAST else None


def residue_numbers(fields: list[str], by_openmm: bool) -> list[str]:
    """The decimal number of each residue, from its field without spaces.

    Where a field can be read in several ways, the one wins that counts on from the residue before.

    Args:
        fields: One for each residue, in the order of the file.
        by_openmm: Whether the file says that OpenMM wrote it.
    """
    text = " ".join(fields)
    if re.fullmatch("[-0-9 ]*", text) and "9999 2710" not in text:
        return fields
    ways: list[Callable[[str, int], int | None]] = [_decimal, _hybrid_36]
    if not re.search("[G-Zg-z]", text):
        ways = [_decimal, *([_openmm] if by_openmm else [_hybrid_36, _openmm]), _vmd]
    numbers, previous, way = [], 0, ways[0]
    for field in fields:
        found = way(field, previous)
        if found != previous + 1:
            readings = {each: n for each in ways if (n := each(field, previous)) is not None}
            if field[:1].islower() or (field[:1].isdigit() and not field.isdigit()):
                readings = {_vmd: readings[_vmd]} | readings if _vmd in readings else readings
            counting_on = [each for each, n in readings.items() if n == previous + 1]
            # After a gap, a way that is not decimal lasts only while the numbers still rise.
            lasts = way is not _decimal and found is not None and 0 <= found - previous < _LAST
            way = next(iter(counting_on or [way] * lasts or readings), way)
            found = readings.get(way)
        previous = previous + 1 if found is None else found
        numbers.append(str(previous))
    return numbers

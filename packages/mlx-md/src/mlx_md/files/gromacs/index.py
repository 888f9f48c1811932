"""Index files, which name groups of atoms."""

import re

import numpy as np

from ...model.arrays import Indices
from ..reading import FileError, PathLike, read_text
from .lines import Block, Fault, refuse, split_numbers

_HEADING = re.compile(r"\n[^\S\n]*\[([^\]\n]*)\].*")


def read_index(path: PathLike, atoms: int | None = None) -> list[tuple[str, Indices]]:
    """The name of each group and its atoms, counting from zero, all in the order of the file.

    Args:
        path: An ndx file.
        atoms: How many the system has, if the groups are to be checked against that.
    """
    text, *rest = _HEADING.split("\n" + re.sub(r";.*", "", read_text(path)))
    names, blocks = [name.strip() for name in rest[::2]], [Block(0, text)]
    for text in rest[1::2]:
        blocks.append(Block(blocks[-1].place + blocks[-1].text.count("\n") + 1, text))
    if not names:
        raise FileError(path, "it has no [ group ], so it is not an index file")
    try:
        rows = split_numbers(blocks, remarks=False)
        refuse(rows.blocks == 0, rows.places, "these atoms come before the first [ group ]")
        numbers, limit = rows.items, 2**31 - 1 if atoms is None else atoms
        refuse(
            (numbers < 1) | (numbers > limit) | (numbers % 1 != 0),
            np.repeat(rows.places, rows.counts),
            lambda n: f"there is no atom {numbers[n]:.15g}" + (f" among {atoms}" if atoms else ""),
        )
    except Fault as fault:
        raise FileError(path, str(fault), fault.place) from None
    ends = np.cumsum(np.bincount(rows.blocks, rows.counts, len(blocks))).astype(np.int64)
    return list(zip(names, np.split(numbers.astype(np.int32) - 1, ends[1:-1]), strict=True))

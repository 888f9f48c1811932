"""How large a system may be, and telling that from its files without parsing them."""

import os
import re
import zipfile
from contextlib import suppress
from pathlib import Path

import mlx.core as mx

from .formats import Format
from .reading import FileError, read_text

MOST_ATOMS = 10_000_000
BYTES_PER_ATOM = 3000

_HEAD = 1 << 16  # characters
_BLOCK = 1 << 24  # bytes
_COUNT_IN_HEAD = {
    Format.PRMTOP: r"^%FLAG +POINTERS.*\n(?:%.*\n)+([ \d]{8})",
    Format.PSF: r"(\d+) *!NATOM",
    Format.GRO: r"\A.*\n\s*(\d+)",
    Format.AMBER_RESTART: r"\A.*\n *(\d+)",
    Format.CHARMM_CRD: r"\A\s*(?:\*.*\n)+\s*(\d+)",
    Format.CHARMM_RESTART: r"!NATOM.*\n *(\d+)",
}
# What each atom of these formats starts with, and what ends the first model.
_RECORDS = {
    Format.PDB: ([b"\nATOM ", b"\nHETATM"], rb"\nEND"),
    Format.MMCIF: ([b"\nATOM ", b"\nHETATM"], rb"\n(?:ATOM|HETATM) [^\n]* 2 *\r?\n"),
    Format.SYSTEM: ([b"<Particle mass"], rb"</Particles>"),
    Format.STATE: ([b"<Position "], rb"</Positions>"),
}
_SHORTEST_RECORD = 16  # bytes


def device_memory() -> int:
    """In bytes, of MLX's default device."""
    info = mx.device_info()
    total = info.get("total_memory") or info.get("memory_size")
    return int(total or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def check_size(atoms: int, path: Path) -> None:
    need = f"{atoms:,} atoms would take about {atoms * BYTES_PER_ATOM / 1e9:.3g} GB of memory"
    if atoms > MOST_ATOMS:
        raise FileError(path, f"its {need}; the limit is {MOST_ATOMS:,} atoms")
    if atoms * BYTES_PER_ATOM > (memory := device_memory()):
        fit = f"{memory / 1e9:.3g} GB, enough for {memory // BYTES_PER_ATOM:,} atoms"
        raise FileError(path, f"its {need}; this device has {fit}")


def check_file_size(path: Path, kind: Format) -> None:
    """A file that cannot be counted this way passes, and its reader says what is wrong with it."""
    atoms = 0
    with suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        atoms = _atoms(path, kind)
    check_size(atoms, path)


def _atoms(path: Path, kind: Format) -> int:
    if kind in _COUNT_IN_HEAD:
        match = re.search(_COUNT_IN_HEAD[kind], read_text(path, _HEAD), re.MULTILINE)
        return int(match[1]) if match else 0
    if kind is Format.PREPARED:
        with zipfile.ZipFile(path) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
        return (sizes.get("positions.npy", 0) - 128) // 24  # a header, then three float64 each
    limit = min(MOST_ATOMS, device_memory() // BYTES_PER_ATOM)
    if kind not in _RECORDS or path.stat().st_size < limit * _SHORTEST_RECORD:
        return 0
    starts, end = _RECORDS[kind]
    atoms = 0
    with open(path, "rb") as stream:
        while block := stream.read(_BLOCK):
            first, *rest = re.split(end, b"\n" + block + stream.readline(), maxsplit=1)
            atoms += sum(map(first.count, starts))
            if rest:
                break
    return atoms

"""How large a system may be, and telling that from its files without parsing them."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .. import _simt
from .formats import Format
from .memory import device_memory, memory_limits
from .reading import GREATEST_COMPRESSION, FileError, open_input, read_text

MOST_ATOMS = 10_000_000
BYTES_PER_ATOM = 3000
# Measured on the CPU: 25 in a step, 70 for the pressure, and 84 where MLX's FFT does the step.
BYTES_PER_MESH_POINT = 90
_BYTES_PER_THREAD_AND_POINT = 4  # the CPU spreads charges on one more mesh than it has threads
_MESH_PADDING = 8  # points, at most, at the end of each line along z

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


def check_size(atoms: int, path: Path) -> None:
    """Refuse the file `path` if its atoms alone are too many."""
    need = f"{atoms:,} atoms would take about {_gigabytes(atoms * BYTES_PER_ATOM)} of memory"
    if atoms > MOST_ATOMS:
        raise FileError(path, f"its {need}; the limit is {MOST_ATOMS:,} atoms")
    if atoms * BYTES_PER_ATOM > (memory := device_memory()):
        fit = f"enough for {memory // BYTES_PER_ATOM:,} atoms"
        raise FileError(path, f"its {need}; {_describe_limit(memory)}, {fit}")


def check_memory(atoms: int, grid: Sequence[int], replicas: int = 1) -> None:
    """Raise ValueError unless `replicas` systems of `atoms` fit, each with a PME mesh of `grid`."""
    nx, ny, nz = map(int, grid)
    threads = _simt.host.threads() if _simt.backend() == "host" else 1
    per_point = replicas * BYTES_PER_MESH_POINT
    if threads > 1:
        per_point += (threads + 1) * _BYTES_PER_THREAD_AND_POINT
    for_mesh = nx * ny * (nz + _MESH_PADDING) * per_point
    for_atoms = replicas * atoms * BYTES_PER_ATOM
    if for_atoms + for_mesh <= (memory := device_memory()):
        return
    remedies = ["fewer replicas"] if replicas > 1 else []
    if for_atoms < memory:
        remedies += ["a smaller box", "a coarser mesh (a longer cutoff or larger Ewald tolerance)"]
    else:
        remedies += ["a smaller system"]
    subject = f"{replicas} replicas" if replicas > 1 else "this system"
    raise ValueError(
        f"{subject} would take about {_gigabytes(for_atoms + for_mesh)} of memory, "
        f"{_gigabytes(for_mesh)} for the PME mesh of {nx} x {ny} x {nz} points and "
        f"{_gigabytes(for_atoms)} for the {atoms:,} atoms, but {_describe_limit(memory)}. "
        f"Use {', '.join(remedies)}, or more memory"
    )


def _describe_limit(memory: int) -> str:
    limits = memory_limits()
    return f"{min(limits, key=limits.__getitem__)} allows {_gigabytes(memory)}"


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.0f} GB" if size >= 1e11 else f"{size / 1e9:.3g} GB"


def check_file_size(path: Path, kind: Format) -> None:
    """A file that cannot be counted this way passes, and its reader says what is wrong with it."""
    atoms = 0
    with suppress(
        OSError, EOFError, zlib.error, ValueError, NotImplementedError, zipfile.BadZipFile
    ):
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
    most_bytes = path.stat().st_size * GREATEST_COMPRESSION
    if kind not in _RECORDS or most_bytes < limit * _SHORTEST_RECORD:
        return 0
    starts, end = _RECORDS[kind]
    atoms = 0
    with open_input(path) as stream:
        while block := stream.read(_BLOCK):
            first, *rest = re.split(end, b"\n" + block + stream.readline(), maxsplit=1)
            atoms += sum(map(first.count, starts))
            if rest:
                break
    return atoms

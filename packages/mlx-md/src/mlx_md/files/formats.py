"""Knowing a file by its content. Names mislead: .crd, .rst, .top and .xml each mean two things."""

import re
from enum import StrEnum
from pathlib import Path

from .reading import FileError, blame, open_input, read_text


class Format(StrEnum):
    PRMTOP = "an AMBER topology"
    PSF = "a CHARMM PSF"
    TOP = "a GROMACS topology"
    SYSTEM = "an OpenMM System"
    PREPARED = "a prepared system"
    CHECKPOINT = "a checkpoint"
    PDB = "a PDB file"
    MMCIF = "an mmCIF file"
    GRO = "a GRO file"
    CHARMM_CRD = "CHARMM coordinates"
    CHARMM_RESTART = "a CHARMM restart"
    AMBER_RESTART = "an AMBER restart"
    NETCDF = "an AMBER NetCDF restart"
    STATE = "an OpenMM State"
    RUN = "the folder of a run"


_HEAD = 1 << 22  # characters; the remarks before the first atom of a PDB entry can be long

_MAGIC = {b"PK\x03\x04": Format.PREPARED, b"CDF\x01": Format.NETCDF, b"CDF\x02": Format.NETCDF}
_UNREADABLE = {
    b"\x1f\x8b": "it is compressed twice; unpack it first",
    b"BZh9": "it is compressed with bzip2; unpack it first, or use gzip",
    b"\xfd7zXZ": "it is compressed with xz; unpack it first, or use gzip",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd; unpack it first, or use gzip",
    b"\x89HDF": "it is HDF5 or NetCDF-4; save the restart as NetCDF-3 or as text",
    b"\xff\xfe": "it is UTF-16 text; save it as UTF-8",
    b"\xfe\xff": "it is UTF-16 text; save it as UTF-8",
}

_XML = r"\A\s*(?:<\?.*\?>\s*)?(?:<!--(?s:.*?)-->\s*)?<"
# The first match wins. Formats that open with a free title come before those known by a first word.
_PATTERNS = {
    Format.AMBER_RESTART: r"\A.*\n *\d+(?: +\S+){0,3} *\n(?:[ \d*-]{4}[.*][\d*]{7}| {9}NaN){3}",
    Format.GRO: r"\A.*\n[ \t]*\d+[ \t]*\n[ \d-]{4}\d.{10}[ \d*-]{6,}[.*nN]",
    Format.PRMTOP: r"^%FLAG +POINTERS",
    Format.PSF: r"\A\s*PSF\b",
    Format.SYSTEM: _XML + r"System\b",
    Format.STATE: _XML + r"State\b",
    Format.CHARMM_RESTART: r"\AREST\b(?s:.*)^ *!NATOM",
    Format.MMCIF: r"^[ \t]*_atom_site\.|\A(?:\s|#.*\n)*data_",
    Format.TOP: r"(?i)^[ \t]*(?:\[[ \t]*(?:defaults|molecule|atomtypes)|#[ \t]*include\b)",
    Format.PDB: r"^(?:ATOM [ \d]|HETATM)",
    Format.CHARMM_CRD: r"\A\s*(?:\*.*\n)+\s*\d+(?: +EXT)? *\n",
}


def identify(path: Path) -> Format:
    if path.is_dir():
        return Format.RUN
    with blame(path), open_input(path) as stream:
        start = stream.read(128)  # an archive's header comes first, and is not compressed
    if found := _MAGIC.get(start[:4]):
        return Format.CHECKPOINT if b'"mlx-md checkpoint"' in start else found
    for magic, cause in _UNREADABLE.items():
        if start.startswith(magic):
            raise FileError(path, cause)
    head = read_text(path, _HEAD)
    if not head.strip():
        raise FileError(path, "the file is empty")
    for kind, pattern in _PATTERNS.items():
        if re.search(pattern, head, re.MULTILINE):
            return kind
    raise FileError(
        path,
        "not a topology (prmtop, PSF, GROMACS top, PDB, mmCIF, System XML, prepared system) "
        "or coordinates (PDB, mmCIF, GRO, CHARMM crd or restart, AMBER restart, State XML)",
    )

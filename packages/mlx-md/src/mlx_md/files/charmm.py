"""CHARMM structures, parameter sets, coordinates and restarts."""

import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..model.topology import Topology
from .parameterised import STAND_IN_BOX, ForceFieldOptions, names_for
from .reading import Coordinates, FileError, blame, columns, in_md_units, plain_copy, read_text

_FLAGS = re.MULTILINE | re.IGNORECASE
_DATA = r"^[ \t]*(?:MASS +-?\d|RESI |PRES |(?:BOND|ANGL|THET|DIHE|PHI|IMPR|NBFIX)\w*[ \t]*$|NONB)"
# How a CHARMM script names another file.
_REFERENCE = r"""^[ \t]*(?:stre\w*|(?:open|read)\b.*\bname)[ \t]+(?:"(.+)"|(\S+))"""
# OpenMM's reader for each kind of file, in the order in which they must run.
_READERS = ("readTopologyFile", "readParameterFile", "readStreamFile")


def read_psf(
    path: Path, params: Sequence[Path], options: ForceFieldOptions
) -> tuple[Any, Topology]:
    from openmm import app
    from openmm.app.internal.charmm.exceptions import MissingParameter

    text = read_text(path).lstrip()
    _check(text)
    parameters = _read_parameters(params)
    with plain_copy(text, path) as copy:
        psf = app.CharmmPsfFile(copy, unitCellDimensions=STAND_IN_BOX)
    try:
        system = psf.createSystem(parameters, **options.for_openmm())
    except MissingParameter as error:
        raise FileError(path, f"its parameter files are incomplete: {error}") from error
    return system, names_for(psf.topology, system)


def _check(text: str) -> None:
    """Refuse what OpenMM would pass over in silence: it takes a missing section to be empty."""
    counts = {name: int(n) for n, name in re.findall(r"^ *(\d+) +!(N[A-Z]+)", text, re.MULTILINE)}
    needed = ["NATOM", "NBOND", "NTHETA", "NPHI", "NIMPHI"]
    if "CMAP" in text.partition("\n")[0].split() and " CA " in text:
        needed.append("NCRTERM")
    for name in needed:
        if name not in counts:
            raise ValueError(f"it is cut off: there is no !{name} section")
    if counts.get("NNB"):
        raise ValueError("explicit exclusions (!NNB) are not supported")


def _read_parameters(paths: Sequence[Path]) -> Any:
    from openmm import app

    files = dict(pair for path in paths for pair in _expand(path, ()))
    readers = {path: _reader(text) for path, text in files.items()}
    parameters = app.CharmmParameterSet()
    for path in sorted(files, key=lambda path: _READERS.index(readers[path])):
        with (
            blame(path, "CHARMM parameters"),
            plain_copy(files[path], path) as copy,
            warnings.catch_warnings(),
        ):
            # That a later file overrides an earlier one is how CHARMM's streams are meant to work.
            warnings.filterwarnings("ignore", "Replacing dihedral|Repeat improper")
            getattr(parameters, readers[path])(copy)
    # OpenMM drops an NBFIX that it reads before both of its atom types.
    types = parameters.atom_types_str
    for pair, (depth, distance) in parameters.nbfix_types.items():
        for a, b in (pair, pair[::-1]):
            if a in types and b in types and b not in types[a].nbfix:
                types[a].add_nbfix(b, distance, depth, None, None)
    return parameters


def _expand(path: Path, within: tuple[Path, ...]) -> Iterator[tuple[Path, str]]:
    """A parameter file and its text, or those of the files that it lists, as toppar.str does."""
    if path.resolve() in within:
        raise FileError(path, "it lists itself")
    text = re.sub(r"!.*", "", read_text(path)) + "\n"
    if re.search(_DATA, text, _FLAGS):
        yield path, text
        return
    names = ["".join(groups) for groups in re.findall(_REFERENCE, text, _FLAGS)]
    if not names:
        lines = [line.strip() for line in text.split("\n")]
        names = [line for line in lines if line and not line.startswith("*")]
        if not names or not all(re.search(r"\.[A-Za-z]+$", name) for name in names):
            raise FileError(path, "not a CHARMM topology, parameter or stream file, or a list")
    for name in names:
        if not (path.parent / name).is_file():
            raise FileError(path, f"it lists {name}, which is not in {path.parent.resolve()}")
        yield from _expand(path.parent / name, (*within, path.resolve()))


def _reader(text: str) -> str:
    if re.search(r"^[ \t]*read +(?:rtf|para)", text, _FLAGS):
        return "readStreamFile"
    has_terms = re.search(r"^[ \t]*(?:(?:ATOM|BOND|ANGL|DIHE|NBFIX)\w*[ \t]*$|NONB)", text, _FLAGS)
    has_residues = re.search(r"^[ \t]*(?:RESI|PRES) ", text, _FLAGS)
    only_masses = re.search(r"^[ \t]*MASS ", text, _FLAGS) and not has_terms
    return "readTopologyFile" if has_residues or only_masses else "readParameterFile"


def read_crd(path: Path) -> Coordinates:
    """Read by columns: OpenMM splits at spaces, and so fails where two numbers touch."""
    count, *lines = (
        line for line in read_text(path).split("\n") if line.strip() and line.lstrip()[0] != "*"
    )
    atoms = int(count.split()[0])
    if len(lines) < atoms:
        raise ValueError(f"it is cut off after {len(lines)} atoms of {atoms}")
    extended = "EXT" in count or atoms >= 100_000
    name, start, width = (slice(32, 40), 40, 20) if extended else (slice(16, 20), 20, 10)
    lines = lines[: atoms or None]  # a count of zero means all that follow
    positions = columns(lines, start, width)
    return Coordinates(positions / 10, atom_names=np.array([line[name].strip() for line in lines]))


def read_restart(path: Path) -> Coordinates:
    from openmm import app

    text = read_text(path)
    with plain_copy(text, path) as copy:
        restart = app.CharmmRstFile(copy)
    positions = in_md_units(restart.positions)
    # The leapfrog integrator keeps its positions in XOLD, and the last step's displacement in X.
    if abs(positions).max() < 0.1:
        positions = in_md_units(restart.positionsold)
    box = None
    if cell := re.search(r"!CRYSTAL PARAMETERS.*\n(.{66}).*\n(.{66})", text):
        # The lower triangle of a symmetric matrix, whose rows are the box vectors.
        xx, xy, yy, xz, yz, zz = columns(
            [row.replace("D", "E") for row in cell.groups()], 0, 22
        ).flat
        box = np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) / 10
    return Coordinates(positions, in_md_units(restart.velocities), box)

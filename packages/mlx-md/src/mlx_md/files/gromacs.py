"""GROMACS topologies and GRO files."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np

from ..model.topology import Topology
from .formats import Format
from .limits import check_size
from .parameterised import STAND_IN_BOX, ForceFieldOptions, names_for
from .reading import Coordinates, FileError, blame, columns, read_text

# OpenMM skips any other section in silence. It refuses unknown virtual sites by itself.
_SECTIONS = (
    *("defaults", "atomtypes", "bondtypes", "angletypes", "dihedraltypes", "pairtypes"),
    *("cmaptypes", "constrainttypes", "nonbond_params", "implicit_genborn_params"),
    *("moleculetype", "atoms", "bonds", "angles", "dihedrals", "pairs", "cmap", "exclusions"),
    *("constraints", "settles", "system", "molecules"),
)
_DIRECTIVES = ("#include", "#define", "#undef", "#ifdef", "#ifndef", "#else", "#endif")


def read_top(
    path: Path, include_dirs: Sequence[Path], options: ForceFieldOptions
) -> tuple[Any, Topology]:
    top = _parse(path, include_dirs)
    if not top.topology.getNumAtoms():
        raise ValueError("it lists no [ molecules ]")
    system = top.createSystem(**options.for_openmm())
    return system, _as_gromacs_sees_it(names_for(top.topology, system), top)


def _parse(path: Path, include_dirs: Sequence[Path]) -> Any:
    """Run OpenMM's parser, with GROMACS's own defaults and with errors that name their line."""
    from openmm import app

    library = [folder for folder in os.environ.get("GMXLIB", "").split(os.pathsep) if folder]
    folders = [str(path.parent), *map(str, include_dirs), *library]
    open_files: list[Path] = []

    class Reader(app.GromacsTopFile):  # type: ignore[misc]
        _includeDirs: tuple[str, ...]

        def molecules(self) -> list[tuple[Any, int]]:
            """The lines of [ molecules ]: each one's type, and how many there are of it."""
            return [(self._moleculeTypes[name], count) for name, count in self._molecules if count]

        def _processFile(self, file: str) -> None:
            if not open_files:
                _, installed = self._includeDirs  # where OpenMM has found GROMACS
                folders.append(installed)
                # With it, OpenMM skips [ settles ], and water of an unusual name stays flexible.
                del self._defines["FLEXIBLE"]
            if Path(file).resolve() in open_files:
                raise FileError(file, "it includes itself")
            open_files.append(Path(file).resolve())
            start = ""
            for number, line in enumerate(read_text(file).split("\n"), 1):
                line = f"{start} {line.strip()}".lstrip()
                if start := line[:-1] if line.endswith("\\") else "":
                    continue
                self._includeDirs = (os.path.dirname(file), *folders)
                with blame(f"{file}, line {number}", Format.TOP):
                    self._check(line.partition(";")[0].strip())
                    self._processLine(line, file)
            open_files.pop()
            if not open_files:  # OpenMM goes on to build every molecule
                if self._ifStack:
                    raise ValueError("an #ifdef has no #endif")
                sizes = {name: len(kind.atoms) for name, kind in self._moleculeTypes.items()}
                check_size(sum(sizes.get(name, 0) * n for name, n in self._molecules), path)

        def _processAtomType(self, line: str) -> None:
            # OpenMM takes a fourth field of one character for the particle type, even a bare 0.
            super()._processAtomType(re.sub(r"^(\s*(?:\S+\s+){3}\d)(?=\s)", r"\1.0", line))

        def _check(self, line: str) -> None:
            if not line or not all(self._ifStack):
                return
            if line.startswith("#"):
                if line.split()[0] not in _DIRECTIVES:
                    raise ValueError(f"{line!r} is not supported")
                if line.startswith("#include"):
                    name = line.removeprefix("#include").strip(' \t"<>')
                    if not any(Path(folder, name).is_file() for folder in self._includeDirs):
                        raise ValueError(
                            f"the included file {name} is not beside it, in an include folder "
                            "that you gave, or in GMXLIB"
                        )
                return
            if line.strip("[] \t") == "intermolecular_interactions":
                raise ValueError("[ intermolecular_interactions ] is not supported")
            section = self._currentCategory
            known = section in (None, *_SECTIONS) or section.startswith(("virtual_", "dummies"))
            if not known and line[0] not in "[*":
                raise ValueError(f"[ {section} ] is not supported")

    return Reader(str(path), unitCellDimensions=STAND_IN_BOX)


def _as_gromacs_sees_it(topology: Topology, top: Any) -> Topology:
    """Restore the residue numbers and the constrained bonds, which OpenMM leaves out.

    As in GROMACS, a polymer keeps its numbers, and molecules of one residue count on from the
    highest of those. Each polymer is a chain, and so is each run of small molecules.
    """
    blocks = top.molecules()
    own = []
    for molecule, _ in blocks:
        given = [residue for _index, _type, residue, *_ in molecule.atoms]
        firsts = [now for before, now in zip([None, *given], given, strict=False) if now != before]
        own.append([int(number.rstrip(ascii_uppercase)) for number in firsts])
    highest = max((max(numbers) for numbers in own if len(numbers) > 1), default=0)

    ids, chains, bonds = [], [], [topology.bonds]
    chain = atom = 0
    for (molecule, count), numbers in zip(blocks, own, strict=True):
        if len(numbers) > 1:
            ids.append(np.tile(numbers, count))
            chains.append(chain + np.arange(count).repeat(len(numbers)))
        else:
            ids.append(highest + 1 + np.arange(count))
            chains.append(np.full(count, chain))
            highest += count
        chain = chains[-1][-1] + 1
        pairs = [(int(i) - 1, int(j) - 1) for i, j, kind, *_ in molecule.constraints if kind == "1"]
        pairs = [
            (i, j) for i, j in pairs if (topology.atomic_numbers[[atom + i, atom + j]] > 1).any()
        ]
        starts = atom + len(molecule.atoms) * np.arange(count)
        bonds.append((starts[:, None, None] + np.reshape(pairs, (-1, 2))).reshape(-1, 2))
        atom += count * len(molecule.atoms)
    return replace(
        topology,
        residue_ids=np.array(np.concatenate(ids).astype(str).tolist()),
        residue_chains=np.concatenate(chains).astype(np.int32),
        chain_ids=np.array([ascii_uppercase[n % 26] + str(n // 26 or "") for n in range(chain)]),
        bonds=np.concatenate(bonds).astype(np.int32),
    )


def read_gro(path: Path) -> Coordinates:
    """The first frame. OpenMM's reader drops velocities, and fails on extra decimals."""
    _, count, *lines = read_text(path).rstrip().split("\n")
    atoms = int(count)
    if len(lines) <= atoms:
        raise ValueError(
            f"it is cut off: {atoms} atoms and a box need more than {len(lines)} lines"
        )
    lines, cell = lines[:atoms], lines[atoms].split()
    # The format has no fixed precision: the distance between decimal points gives the width.
    points = [place for place, character in enumerate(lines[0][20:]) if character == "."]
    width = points[1] - points[0] if len(points) > 1 else 8
    positions = columns(lines, 20, width)
    # Solvent added to a frame with velocities has none, and then the rest are of no use.
    moving = all(len(line.rstrip()) > 20 + 3 * width for line in lines)
    velocities = columns(lines, 20 + 3 * width, width) if moving else None

    if len(cell) not in (3, 9) or not all(word[-1] in ".0123456789" for word in cell):
        raise ValueError(f"the line after atom {atoms} is not a box: {' '.join(cell)!r}")
    decimals = [len(word.partition(".")[2]) for word in cell]
    if min(decimals[:-1]) == 5 > decimals[-1]:
        raise ValueError("the line of the box is cut off")
    ax, by, cz, *tilts = map(float, cell)
    ay, az, bx, bz, cx, cy = tilts or [0.0] * 6
    box = np.array([[ax, ay, az], [bx, by, bz], [cx, cy, cz]])
    names = np.array([line[10:15].strip() for line in lines])
    return Coordinates(positions, velocities, box, names)

"""mmCIF files: the tables of atoms, of the cell, and of bonds."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...model.arrays import Floats, Indices
from ...model.box import box_vectors
from ...model.topology import Names
from ..names import changes
from ..reading import LARGEST_NUMBER, Coordinates, LineError, quoted, read_text
from .structure import Structure, later_locations

_WANTED = ("_atom_site", "_cell", "_struct_conn", "_chem_comp_bond")
# A quote ends a value only before white space, so that "O5'" and O5' both work.
_WORD = re.compile(r"""'(.{0,200}?)'(?!\S)|"(.{0,200}?)"(?!\S)|#.*|(\S+)""")
_COVALENT = ("covale", "disulf", "modres")


@dataclass
class _Table:
    line: int
    headings: list[str] = field(default_factory=list)
    values: list[str] = field(default_factory=list)  # row by row
    lines: list[int] = field(default_factory=list)  # those with values
    ends: list[int] = field(default_factory=list)  # the count of values after each of those

    def __len__(self) -> int:
        return len(self.values) // max(len(self.headings), 1)

    def texts(self, *headings: str) -> list[str]:
        """The first of these columns that the table has, or else empty values."""
        for heading in headings:
            if heading in self.headings:
                return self.values[self.headings.index(heading) :: len(self.headings)]
        return [""] * len(self)

    def column(self, *headings: str) -> Names:
        """As `texts`, and empty where a value is marked as absent."""
        texts = np.array([text[:32] for text in self.texts(*headings)], np.str_)
        return np.where((texts == ".") | (texts == "?"), "", texts)

    def check_rows(self, category: str) -> None:
        width, ends = len(self.headings), np.array([0, *self.ends])
        if ends[-1] % width:
            # The first row at fault is likely to be the first that ends within a line.
            within = np.flatnonzero((ends[1:] - 1) // width > ends[:-1] // width)
            row = ends[within[0] if len(within) else -1] // width
            line = self.lines[np.searchsorted(self.ends, row * width, "right")]
            raise LineError(line, f"it is cut off, or a row of {category} has not {width} values")

    def row_lines(self) -> NDArray[np.int64]:
        firsts = np.arange(len(self)) * len(self.headings)
        return np.array(self.lines)[np.searchsorted(self.ends, firsts, "right")]

    def numbers(self, heading: str) -> Floats:
        texts, values = self.texts(heading), []
        try:
            for text in texts:
                values.append(float(text.partition("(")[0]))  # an uncertainty may follow
        except ValueError:
            values.append(np.nan)
        if not (finite := np.abs(values) < LARGEST_NUMBER).all():
            row = int(finite.argmin())
            cause = f"expected a number for {heading}, not {quoted(texts[row])}"
            raise LineError(int(self.row_lines()[row]), cause)
        return np.array(values)


def read_mmcif(path: Path) -> Structure:
    tables = read_tables(read_text(path), _WANTED)
    table = tables["_atom_site"]
    if not len(table):
        raise ValueError("it is cut off, or has no atoms")
    positions = np.column_stack([table.numbers(f"cartn_{axis}") for axis in "xyz"]) / 10
    names = table.column("auth_atom_id", "label_atom_id")
    residues = table.column("auth_comp_id", "label_comp_id")
    ids, codes = table.column("auth_seq_id", "label_seq_id"), table.column("pdbx_pdb_ins_code")
    chains, labels = chain_ids(table), table.column("label_asym_id")
    models, locations = table.column("pdbx_pdb_model_num"), table.column("label_alt_id")
    kept = models == models[0]
    later = later_locations(
        (n, locations[n], (labels[n], chains[n], ids[n], codes[n]), residues[n], names[n])
        for n in np.flatnonzero(kept & (locations != "")).tolist()
    )
    kept[list(later)] = False
    # The authors' identifiers may put several chains under one.
    new_chain = changes(chains[kept]) | changes(labels[kept])
    return Structure(
        Coordinates(positions[kept], box=_box(tables["_cell"]), atom_names=names[kept]),
        residue_names=residues[kept],
        residue_ids=ids[kept],
        insertion_codes=codes[kept],
        chain_ids=chains[kept],
        symbols=np.strings.upper(table.column("type_symbol")[kept]),
        new_chain=new_chain,
        lines=table.row_lines()[kept],
        bonds=_bonds(tables, kept, (labels, ids, codes, residues), names),
    )


def chain_ids(atoms: _Table) -> Names:
    """The authors', as in the entry's PDB file and its paper, and else the archive's own."""
    chains = atoms.column("auth_asym_id")
    return np.where(chains == "", atoms.column("label_asym_id"), chains)


def read_tables(text: str, categories: tuple[str, ...]) -> dict[str, _Table]:
    """Those of these categories, in the first block of data. Items outside a loop make one row."""
    tables: dict[str, _Table] = defaultdict(lambda: _Table(0))
    table, in_text = None, False
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith(";"):  # opens or closes a value of several lines
            in_text = not in_text
            line = "?" if in_text else line[1:]
        elif in_text:
            continue
        line = line.lstrip()
        if line.startswith("data_") and "_atom_site" in tables:
            break
        words = line.split()
        wanted = table is not None or line.startswith("_")
        if wanted and ("'" in line or '"' in line or "#" in line):
            words = [m[m.lastindex] for m in _WORD.finditer(line) if m.lastindex]
        if line[:5].lower() in ("loop_", "data_"):
            table, words = None, words[1:]
        # A line with a heading is taken word by word, and any other at once.
        for part in [[word] for word in words] if words and words[0][:1] == "_" else [words]:
            if part and part[0].startswith("_"):
                category, _, heading = part[0].lower().partition(".")
                table = (
                    tables.setdefault(category, _Table(number)) if category in categories else None
                )
                if table is not None:
                    table.headings.append(heading)
            elif part and table is not None:
                table.values += part
                table.lines.append(number)
                table.ends.append(len(table.values))
    for category, table in tables.items():
        table.check_rows(category)
    return tables


def _box(cell: _Table) -> Floats | None:
    if not len(cell) or not cell.column("length_a")[0]:
        return None
    lengths = [cell.numbers(f"length_{axis}")[0] / 10 for axis in "abc"]
    angles = [cell.numbers(f"angle_{name}")[0] for name in ("alpha", "beta", "gamma")]
    try:
        return box_vectors([*lengths, *angles]) if any(lengths) else None
    except ValueError as error:
        raise LineError(cell.line, str(error)) from None


def _bonds(
    tables: dict[str, _Table], kept: NDArray[np.bool_], residues: tuple[Names, ...], names: Names
) -> Indices:
    """Those between given atoms, and those that the file gives for each residue of a name."""
    table, links, templates = (tables[n] for n in ("_atom_site", "_struct_conn", "_chem_comp_bond"))
    bonds = []
    if len(links):
        # A ligand or sugar has no label_seq_id, and then its authors' number tells it apart.
        def keys(table: _Table, prefix: str) -> list[tuple[str, ...]]:
            parts = ("label_asym_id", "label_seq_id", "auth_seq_id", "label_atom_id")
            chain, number, own, name = (table.column(prefix + part) for part in parts)
            return list(zip(chain, np.where(number == "", own, number), name, strict=True))

        first_model = [key for key, keep in zip(keys(table, ""), kept, strict=True) if keep]
        atoms = {key: atom for atom, key in enumerate(first_model)}
        ends = keys(links, "ptnr1_"), keys(links, "ptnr2_")
        for kind, a, b in zip(links.texts("conn_type_id"), *ends, strict=True):
            if kind.startswith(_COVALENT) and a in atoms and b in atoms:
                bonds.append((atoms[a], atoms[b]))
    pairs = defaultdict(list)
    for name, a, b in zip(
        *map(templates.texts, ("comp_id", "atom_id_1", "atom_id_2")), strict=True
    ):
        pairs[name].append((a, b))
    if pairs:
        starts = np.flatnonzero(np.any([changes(column[kept]) for column in residues], axis=0))
        texts, ends_at = names[kept].tolist(), [*starts[1:], kept.sum()]
        for name, start, end in zip(residues[-1][kept][starts], starts, ends_at, strict=True):
            own = {texts[atom]: atom for atom in range(start, end)}
            bonds += [(own[a], own[b]) for a, b in pairs[name] if a in own and b in own]
    return np.array(bonds, np.int32).reshape(-1, 2)

"""What a deposited structure says beside its atoms, which only its completion needs."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from ..formats import Format
from ..reading import read_text
from .mmcif import chain_ids, read_tables


class Entry(NamedTuple):
    sequences: dict[str, list[str]]  # the residues of each chain, also those without atoms
    parents: dict[str, str]  # the standard residue that each modified one comes from
    models: int
    alternates: int  # how many residues have several locations


def read_entry(path: Path, kind: Format) -> Entry:
    return (_from_pdb if kind is Format.PDB else _from_mmcif)(read_text(path))


def _from_pdb(text: str) -> Entry:
    sequences: dict[str, list[str]] = defaultdict(list)
    parents, models, alternates = {}, 0, set()
    for line in text.split("\n"):
        if line.startswith("SEQRES"):
            sequences[line[11:12].strip()] += line[19:70].split()
        elif line.startswith("MODRES"):
            parents[line[12:15].strip()] = line[24:27].strip()
        elif line.startswith(("ATOM ", "HETATM")) and line[16:17].strip():
            alternates.add(line[21:27])
        models += line.startswith("MODEL")
    return Entry(dict(sequences), parents, models, len(alternates))


def _from_mmcif(text: str) -> Entry:
    wanted = "_atom_site", "_entity_poly_seq", "_pdbx_struct_mod_residue"
    tables = read_tables(text, wanted)
    atoms, residues, modified = (tables[name] for name in wanted)
    # A place in a sequence may have several residues, of which the first is read.
    entities: dict[str, dict[str, str]] = defaultdict(dict)
    for entity, number, name in zip(
        *map(residues.texts, ("entity_id", "num", "mon_id")), strict=True
    ):
        entities[entity].setdefault(number, name)
    chains = chain_ids(atoms).tolist()
    owners = dict.fromkeys(zip(chains, atoms.texts("label_entity_id"), strict=True))
    ids = zip(chains, atoms.texts("auth_seq_id", "label_seq_id"), strict=True)
    return Entry(
        {chain: list(entities[entity].values()) for chain, entity in owners if entity in entities},
        dict(zip(modified.texts("label_comp_id"), modified.texts("parent_comp_id"), strict=True)),
        len(set(atoms.texts("pdbx_pdb_model_num"))),
        len({each for each, place in zip(ids, atoms.column("label_alt_id"), strict=True) if place}),
    )

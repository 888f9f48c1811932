"""From a file's columns of names to a `Topology`, in the PDB's spelling whatever the format."""

import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..model.arrays import Indices
from ..model.topology import Names, Topology
from .chemistry import find_water

# In these tables, A=B,C says that force fields write B or C for the PDB's A.
_RESIDUES = """
    HIS=HID,HIE,HIP,HIH,HSD,HSH,HSP CYS=CYX ASP=ASH GLU=GLH NME=NMA NH2=NHE
    A=ADE,A3,A5 G=GUA,G3,G5 C=CYT,C3,C5 U=URA,U3,U5
    DA=DAD,DA3,DA5 DG=DGU,DG3,DG5 DC=DCY,DC3,DC5 DT=THY,DT3,DT5
    HOH=H2O,WAT,SOL,SPC,TIP,TIP3,TP3,T4P
"""
_PEPTIDE = "H=HN,H1,HN1,HT1 H2=HN2,HT2 H3=HN3,HT3 O=O1,OT1,OC1,OCT1 OXT=O2,OT,OT2,OC2,OCT2"
# Force fields number the hydrogens of a CH2 group 1 and 2, and the PDB 3 and 2.
_BETA, _GAMMA = "HB3=HB1", "HB3=HB1 HG3=HG1"
_AMINO_ACIDS = {
    **dict.fromkeys(("ALA", "VAL", "AIB", "UNK"), ""),
    **dict.fromkeys(("LEU", "PHE", "ASP"), _BETA),
    **dict.fromkeys(("GLU", "MET", "PCA"), _GAMMA),
    "ARG": f"{_GAMMA} HD3=HD1 HH11=HN11 HH12=HN12 HH21=HN21 HH22=HN22",
    "ORN": f"{_GAMMA} HD3=HD1 HE1=HNE1 HE2=HNE2 HE3=HNE3",
    "GLY": "HA3=HA1",
    "ILE": "CD1=CD HG13=HG11 HD11=HD1 HD12=HD2 HD13=HD3",
    "SER": f"{_BETA} OG=OG1 HG=HG1,HOG",
    "THR": "OG1=OG CG2=CG HG1=HOG,HOG1",
    "CYS": f"{_BETA} SG=SG1 HG=HG1,HSG",
    "TYR": f"{_BETA} HH=HOH",
    "TRP": f"{_BETA} HE1=HNE",
    "HIS": f"{_BETA} HD1=HND,HND1 HD2=HD HE1=HE HE2=HNE,HNE2",
    "ASN": f"{_BETA} OD1=OD ND2=ND HD21=HND1 HD22=HND2",
    "GLN": f"{_GAMMA} OE1=OE NE2=NE HE21=HNE1 HE22=HNE2",
    "PRO": f"{_GAMMA} HD3=HD1 H2=HT1 H3=HT2",
    "LYS": f"{_GAMMA} HD3=HD1 HE3=HE1 HZ1=HNZ1 HZ2=HNZ2 HZ3=HNZ3",
    "FOR": "C=CY O=OY H=HY",
    "ACE": "C=CY O=OY CH3=CA,CAY H1=H1,HY1,HH31 H2=HY2,HH32 H3=HY3,HH33",
    "NME": "N=NT H=HNT C=CA,CAT,CH3,CT H1=H1,HA1,HT1,HH31 H2=HA2,HT2,HH32 H3=HA3,HT3,HH33",
    "NH2": "N=NT HN1=HN1,H1,HT1 HN2=HN2,H2,HT2",
}
_NUCLEOTIDE = (
    "H=HN OP1=O1P OP2=O2P OP3=O3P H2'=H2'1 H2''=H2'2 H5'=H5'1 H5''=H5'2 HO2'=HO'2 HO3'=H3T HO5'=H5T"
)


def _aliases(table: str) -> dict[str, str]:
    entries = (entry.split("=") for entry in table.split())
    return {alias: name for name, aliases in entries for alias in aliases.split(",")}


_RESIDUE_NAMES = _aliases(_RESIDUES)
_ATOM_NAMES = {
    **{name: _aliases(f"{_PEPTIDE} {own}") for name, own in _AMINO_ACIDS.items()},
    **{name: _aliases(_NUCLEOTIDE) for name in ("A", "G", "C", "U", "DA", "DG", "DC")},
    "DT": _aliases(f"{_NUCLEOTIDE} C7=C5M H71=H5M1 H72=H5M2 H73=H5M3"),
    "HOH": _aliases("O=OW,OH2 H1=HW1 H2=HW2"),
}
STANDARD_RESIDUES = frozenset(_ATOM_NAMES)


def named_topology(
    atom_names: ArrayLike,
    residue_names: ArrayLike,
    residue_ids: ArrayLike,
    atomic_numbers: ArrayLike,
    bonds: ArrayLike,
    *,
    chain_ids: ArrayLike | None = None,
    insertion_codes: ArrayLike | None = None,
    new_residue: ArrayLike | None = None,
    new_chain: ArrayLike | None = None,
) -> Topology:
    """Group atoms into residues and chains. All arguments but `bonds` have a value for each atom.

    A residue ends where its name, number, insertion code or chain changes, and a chain where its
    identifier does.

    Args:
        atom_names: Without padding, as are the other names.
        residue_names: Of each atom's residue.
        residue_ids: The residue numbers, as whole numbers or as text.
        atomic_numbers: Zero for what is no element.
        bonds: (bonds, 2) the chemical bonds, counting atoms from zero. Any between the hydrogens
            of a water molecule are left out.
        chain_ids: By default all "A".
        insertion_codes: By default none.
        new_residue: True at each atom that starts a residue, even if nothing above changes.
        new_chain: Likewise for chains.
    """
    names, numbers = np.asarray(atom_names, np.str_), np.asarray(atomic_numbers, np.int32)
    residues, ids = np.asarray(residue_names, np.str_), np.asarray(residue_ids)
    chains = np.full(len(names), "A") if chain_ids is None else np.asarray(chain_ids, np.str_)
    codes = np.full(len(names), "") if insertion_codes is None else np.asarray(insertion_codes)
    starts_chain = changes(chains) | np.asarray(False if new_chain is None else new_chain)
    starts = starts_chain | changes(residues) | changes(ids) | changes(codes)
    starts |= np.asarray(False if new_residue is None else new_residue)
    atom_residues = (np.cumsum(starts) - 1).astype(np.int32)

    pairs = np.asarray(bonds, np.int32).reshape(-1, 2)
    water_hydrogen = np.zeros(len(names), bool)
    water_hydrogen[find_water(numbers, pairs)[:, 1:]] = True
    standard = [standard_residue_name(name) for name in residues[starts].tolist()]
    residues = np.array(standard, np.str_)
    return Topology(
        atom_names=_standard_atom_names(names, residues, atom_residues),
        atomic_numbers=numbers,
        atom_residues=atom_residues,
        residue_names=residues,
        residue_ids=np.array(list(map(str, ids[starts].tolist())), np.str_),
        residue_insertion_codes=codes[starts].astype(np.str_),
        residue_chains=(np.cumsum(starts_chain) - 1)[starts].astype(np.int32),
        chain_ids=chains[starts_chain],
        bonds=pairs[~water_hydrogen[pairs].all(axis=1)],
    )


def changes(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each value differs from the one before. The first does."""
    differs = np.ones(len(values), bool)
    differs[1:] = values[1:] != values[:-1]
    return differs


def standard_residue_name(name: str) -> str:
    return _RESIDUE_NAMES.get(name, name)


def _standard_atom_names(names: Names, residues: Names, atom_residues: Indices) -> Names:
    pairs = list(zip(residues[atom_residues].tolist(), names.tolist(), strict=True))
    standard = {pair: _standard_atom_name(*pair) for pair in set(pairs)}
    return np.array([standard[pair] for pair in pairs], np.str_)


def _standard_atom_name(residue: str, name: str) -> str:
    if residue not in _ATOM_NAMES:
        return name
    # The PDB once wrote 1HB for HB1, and C1* for C1'.
    name = re.sub(r"^(\d)(H.*)", r"\2\1", name).replace("*", "'")
    return _ATOM_NAMES[residue].get(name, name)

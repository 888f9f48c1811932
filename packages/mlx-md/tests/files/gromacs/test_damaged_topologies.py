"""Whatever is done to a file, it is read, or refused in words of ours."""

import re
import traceback
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mlx_md import read_input
from mlx_md.files.reading import FileError
from toy_topology import ATOMS, CHAIN, gro, helix, topology

TYPES = """#define K 100
[ bondtypes ]\nA B 2 0.15 K\n[ angletypes ]\nA B B 5 100 K 0.2 K\n[ constrainttypes ]\nA H 1 0.1
[ dihedraltypes ]\nB B 9 0 1 3\nB B 9 0 2 2\nX X B A 4 180 1 2\n[ pairtypes ]\nA A 1 0.3 1
[ nonbond_params ]\nA H 1 0.2 1\n[ cmaptypes ]\nA B B A B 1 2 2\\\n1 2 3 4"""
TERMS = f"""{CHAIN}1 2 2\n6 2 1 0.1 K\n[ pairs ]\n1 4\n2 5 2 1 1 1 0.3 1
[ pairs_nb ]\n1 5 1 1 1 0.3 1
#ifndef OFF\n[ angles ]\n1 2 3 5\n6 2 1 1 120 K\n#else\n#include "absent"\n#endif
#define _FF_AMBER_LEAP_ATOM_REORDERING
[ dihedrals ]\n1 2 3 4 9\n1 2 3 4 4\n2 3 4 5 5 1 2 3 4\n[ cmap ]\n1 2 3 4 5 1\n[ exclusions ]\n7 1 2
[ virtual_sites3 ]\n6 2 1 3 -3\n[ virtual_sitesn ]\n7 3 1 1 6 2\n[ position_restraints ]\n1 1 K K K
2 2 1 0.1 K\n[ dihedral_restraints ]\n1 2 3 4 1 0 5 K\n[ distance_restraints ]\n1 5 1 0 1 0 1 2 1
[ moleculetype ]\nW 1\n[ atoms ]\n1 A 1A W O 1\n2 H 1A W H1 1\n3 H 1A W H2 1
[ settles ]\n1 1 0.1 0.16"""
END = "MOL 1\nW 1\n[ intermolecular_interactions ]\n[ bonds ]\n1 8 6 0.5 K"
FILES = {
    "a.top": topology(TERMS, TYPES, atoms=f"{ATOMS}\n6 H 2 V V 1 0 0\n7 H 2 V V 1 0 0", end=END),
    "a.gro": gro(helix(10)),
    "a.ndx": "[ System ]\n1 2 3 4 5\n6 7 8 9 10\n[ Other ]\n3\n",
}
PIECES = (
    *("", " ", "\n", "\\", "\\\n", ";", "[", "]", "#", "#endif", "#define", "#include", '"a.top"'),
    *("0", "1", "2", "3", "4", "9", "-1", "-4", "0.5", ".", "-", "1e", "1e308", "1e999", "9" * 30),
    *("nan", "X", "A", "K", "MOL", "A-*", "atoms", "molecules", "\x00", "\x1c", "é", "²", "٣"),
)
EDITS = st.lists(
    st.tuples(st.integers(0, 9999), st.integers(0, 3), st.sampled_from(PIECES)),
    min_size=1,
    max_size=3,
)


def read_files(changed):
    for name, text in (FILES | changed).items():
        Path(name).write_text(text)
    return read_input("a.top", "a.gro", index="a.ndx")


def test_the_sound_files_are_read():
    assert read_files({}).system.site_atoms.tolist() == [5, 6]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FILES)
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(edits=EDITS)
def test_damage_gives_a_message(name, edits):
    parts = re.split(r"(\s+)", FILES[name])
    for start, length, piece in edits:
        start = start * 7919 % len(parts)
        parts[start : start + length] = [piece]
    try:
        read_files({name: "".join(parts)})
    except FileError as error:
        cause = error.__cause__  # any error is wrapped, so see that a check of ours raised it
        assert cause is None or type(cause) is ValueError, cause
        if cause:
            *_, last = traceback.extract_tb(cause.__traceback__)
            assert last.line.startswith("raise"), cause
            assert "mlx_" in last.filename, cause

"""GRO files and index files."""

import gzip
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from mlx_md.files.gromacs import read_gro, read_index
from mlx_md.files.reading import blame
from toy_topology import gro, helix

GRO = gro(helix(2))
BOX = "   3.00000   3.00000   3.00000"


def parsed(reader, text, *arguments):
    Path("file").write_bytes(gzip.compress(text.encode()))
    with blame("file"):
        return reader(Path("file"), *arguments)


@pytest.mark.parametrize(
    ("old", "new", "edge"),
    [
        (BOX, "3 3.0 3.", 3),
        (BOX, "1000.00000" * 3, 1000),
        ("    1MOL      X    2", "99999MOLECABCDE    0", 3),
        ("toy\n2", "\n  2 atoms", 3),
    ],
)
def test_gro_files_as_people_have_them(old, new, edge):
    assert old in GRO
    saved = parsed(read_gro, GRO.replace(old, new))
    assert_array_equal(saved.positions, helix(2))
    assert saved.box.diagonal().tolist() == [edge] * 3


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("toy\n2", "toy\n1", "line 4: a box must follow"),
        ("toy\n2", "toy\n9", "line 2: it is cut off"),
        ("toy\n2", "toy\n-2", "line 2"),
        ("0.990", "0,990", "line 4: .*atom 2 is malformed"),
        (BOX, "3,0 3,0 3,0", "line 5: '3,0' is not a number"),
        (BOX + "\n", BOX[:-2], "line 5: .*cut off"),
    ],
)
def test_faulty_gro_files(old, new, cause):
    with pytest.raises(ValueError, match=f"^file, {cause}"):
        parsed(read_gro, GRO.replace(old, new))


def test_index_groups_keep_their_order_and_repeats():
    text = "; remark\n[ Protein-H ]\r\n  3   1\n\n1 ; two\n[none]\n[ r_1_&_a b ]\n2\n[ none ]\n4"
    groups = [(name, atoms.tolist()) for name, atoms in parsed(read_index, text, 4)]
    assert groups == [("Protein-H", [2, 0, 0]), ("none", []), ("r_1_&_a b", [1]), ("none", [3])]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[ a ]\n1\n[ b ]\n\n2 5", ", line 5: there is no atom 5 among 4"),
        ("[ a ]\n0", ", line 2: there is no atom 0"),
        ("[ a ]\n1-3", ", line 2: '1-3' is not a number"),
        ("[ a ]\n1\n[ b\n2", ", line 3"),
        ("1\n[ a ]", ", line 1: .*before the first"),
        ("1 2 3", ": it has no"),
    ],
)
def test_faulty_index_files(text, cause):
    with pytest.raises(ValueError, match=f"^file{cause}"):
        parsed(read_index, text, 4)

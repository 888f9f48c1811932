"""Includes, macros, conditions and the other liberties that grompp allows a file."""

from pathlib import Path

import pytest

from mlx_md.files.gromacs import preprocessor
from toy_topology import CHAIN, assert_refused, read, topology


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def force_constants(bonds, start="", **options):
    return read(start + topology(f"[ bonds ]\n{bonds}"), **options).bonds.k.tolist()


@pytest.mark.parametrize(
    ("start", "bonds", "expected"),
    [
        ("#define gb_1 0.15 7 ; remark\n#define gb_10 0.1 9\n", "1 2 1 gb_1\n2 3 1 gb_10", [7, 9]),
        ("#define K 1\n", "1 2 1 0.15 K\n#define K 2\n2 3 1 0.15 K", [1, 2]),
        ("#define BOTH 0.15 K\n#define K 7\n", "1 2 1 BOTH", [7]),
        ("#define c-c* 0.15 7\n", "1 2 1 c-c*", [7]),
        ("#define ON\n#undef ON\n", "#ifdef ON\n1 2 1 0.1 1\n#else\n1 2 1 0.1 2\n#endif", [2]),
        ("", "#ifdef A\n#ifdef B\n#else\nx\n#endif\n#if\n#else\n1 2 1 0.1 2\n  # endif", [2]),
        ("", "1 2 \\\n 1 0.1 \\ \n 7\n2 3 1 0.1 8", [7, 8]),
        ("", "1 2 1 \\\n#ifndef A\n0.1 7\n#endif", [7]),
        ("", "; this takes the next line \\\n1 2 1 0.1 7\n2 3 1 0.1 8", [8]),
        ("A banner\n* and more\n", "1\t2\xa01 .1 +7. a remark\n[BONDS];\n2 3 1 0.1 8e0", [7, 8]),
    ],
    ids=range(10),
)
def test_text_is_expanded_as_grompp_does(start, bonds, expected):
    assert force_constants(bonds, start) == expected


def test_defines_come_from_outside_and_yield_to_the_file():
    bonds = "#ifdef ON\n1 2 1 0.1 K\n#endif\n#define K 3\n2 3 1 0.1 K"
    assert force_constants(bonds, defines=["ON", "K=7"]) == [7, 3]


def test_includes_are_sought_in_grompps_order(monkeypatch):
    write("gromacs/bin/gmx", "")
    Path("gromacs/bin/gmx").chmod(0o755)
    monkeypatch.setenv("PATH", "gromacs/bin")
    monkeypatch.setenv("GMXLIB", "absent:library")
    monkeypatch.delenv("GMXDATA", raising=False)
    write("sub/outer.itp", "#include <inner.itp>")
    Path("given").mkdir()
    for k, folder in enumerate((".", "gromacs/share/gromacs/top", "library", "given", "sub")):
        write(f"{folder}/inner.itp", f"1 2 1 0.1 {k}")
        assert force_constants('#include "sub/outer.itp"', include_dirs=["given"]) == [k]


def test_a_fault_names_the_included_file_and_its_line():
    write("ff/bonds.itp", "[ bonds ]\n1 2 \\\n1 0.1 1\n#ifdef A\n\n#endif\n; remark\n1 9 1 0.1 1")
    with pytest.raises(ValueError, match=r"^ff/bonds\.itp, line 8: .*atom 9"):
        read(topology('#include "ff/bonds.itp"'))


def test_a_file_may_be_cut_into_blocks_anywhere(monkeypatch):
    monkeypatch.setattr(preprocessor, "_PART", 1)
    assert force_constants("1 2 \\\n1 \\\n0.1 K\n\n2 3 1 0.1 8", "#define K 7\n") == [7, 8]
    assert_refused(topology(CHAIN + "\n\n1 1 ; here"), "twice")


def test_includes_cannot_go_on_for_ever():
    write("b.itp", '\n#include "sub/../c.itp"')
    write("sub/other", "")
    write("c.itp", '#include "b.itp"')
    with pytest.raises(ValueError, match=r"c\.itp, line 1: b\.itp includes itself"):
        read(topology('#include "b.itp"'))
    for n in range(40):
        write(f"{n}.itp", f'#include "{n + 1}.itp"\n' * 2 * (n < 39))
    with pytest.raises(ValueError, match="included over 10,000 times"):
        read(topology('#include "0.itp"'))


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ('#include "absent.itp" ; here', "'absent.itp' is not beside"),
        ("#include absent.itp ; here", "needs quotes"),
        ("#if 1 ; here\n#endif", "not a directive"),
        ("#endif ; here", "has no #ifdef"),
        ("#ifndef A ; here", "has no #endif"),
        (
            "".join(f"#define M{n} M{n + 1} M{n + 1}\n" for n in range(60)) + "M0 ; here",
            "stands for",
        ),
        ("[ bond ] ; here", "not a section"),
        ("[ bondtypes ] ; here", "must come before the first [ moleculetype ]"),
    ],
    ids=range(8),
)
def test_faults_name_their_line(terms, cause):
    assert_refused(topology(terms), cause)

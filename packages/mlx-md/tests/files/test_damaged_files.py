"""Whatever is done to a file, reading it ends with a system or with a message that names it."""

import gzip
import re
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import input_samples as samples
import toy_molecules as toy
from input_samples import save
from mlx_md.files import read_input, write_prepared, write_state
from mlx_md.files.formats import identify
from mlx_md.files.reading import FileError, blame
from mlx_md.files.structures import read_structure

CHAIN, WITH_LONE_PAIR = (samples.amber_restart(toy.CHAIN[np.arange(n) % 5] / 10) for n in (5, 6))
# The file to damage comes first, and then those that it is read with.
FILES = {
    "prmtop": {"topology": toy.prmtop(**toy.CHAMBER), "coordinates": CHAIN},
    "psf": {
        "topology": toy.psf(tail=" 1 !NNB\n 5\n 1 1 1 1 1\n"),
        "params": toy.PRM,
        "coordinates": CHAIN,
    },
    "lone pair": {
        "topology": toy.lone_pair_psf([3, 2, 4], [0.35, 110, 70]),
        "params": toy.PRM,
        "coordinates": WITH_LONE_PAIR,
    },
    "stream": {
        "params": f"read rtf card\n{samples.RTF}read para card\n{toy.PRM}",
        "topology": toy.psf(),
        "coordinates": CHAIN,
    },
    **{
        name: {"coordinates": text, "topology": samples.prmtop()}
        for name, text in {
            "restart": samples.amber_restart(velocities=samples.VELOCITIES),
            "crd": samples.charmm_crd(),
            "charmm restart": samples.charmm_restart(),
            "pdb": samples.pdb() + "CONECT    1    2\n",
            "mmcif": samples.mmcif(),
        }.items()
    },
}
WORDS = [
    *"01237-*!;'xé",
    "-1",
    "1e99",
    "-1e308",
    "nan",
    "99999999",
    "END",
    "loop_",
    "%FLAG",
    "9" * 30,
    "",
    "\n",
]
# Early words decide how the rest are read, so they are chosen more often.
EDITS = st.lists(
    st.tuples(
        st.integers(0, 60) | st.randoms(use_true_random=True).map(lambda r: r.randrange(10_000)),
        st.sampled_from([*WORDS, "drop line", "repeat line", "cut"]),
    ),
    min_size=1,
    max_size=3,
)


def damaged(text, edits):
    for place, edit in edits:
        if not (words := list(re.finditer(r"\S+", text))):
            break
        start, end = words[place % len(words)].span()
        first, last = text.rfind("\n", 0, start) + 1, f"{text}\n".index("\n", end) + 1
        text = {
            "drop line": text[:first] + text[last:],
            "repeat line": text[:last] + text[first:],
            "cut": text[: end - 1],
        }.get(edit, text[:start] + edit.rjust(end - start) + text[end:])
    return text


def read_or_refuse(read, folder):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return read()
        except FileError as error:
            message, cause = str(error), error.__cause__
    assert str(folder) in message
    # Not an accident of Python's, with the name of a file put before it.
    assert cause is None or type(cause) in (ValueError, OSError, EOFError), message


@pytest.mark.parametrize("kind", FILES)
def test_damaged_text(tmp_path, kind):
    paths = {name: save(tmp_path, name, text) for name, text in FILES[kind].items()}
    name, text = next(iter(FILES[kind].items()))
    read_input(**paths, box=[2.1] * 3)

    def read():
        read_input(**paths, box=[2.1] * 3)
        if kind in ("pdb", "mmcif"):
            with blame(paths[name]):
                read_structure(paths[name], identify(paths[name])).topology()

    @settings(max_examples=60)
    @given(EDITS)
    def check(edits):
        save(tmp_path, name, damaged(text, edits))
        read_or_refuse(read, tmp_path)

    check()


def test_damaged_netcdf(tmp_path):
    prmtop = save(tmp_path, "a.prmtop", samples.prmtop())
    whole = samples.netcdf_restart(tmp_path / "a.nc", samples.VELOCITIES).read_bytes()
    for place in range(4, 340, 3):
        path = save(tmp_path, "a.nc", whole[:place] + b"\x7f" + whole[place + 1 :])
        read_or_refuse(lambda path=path: read_input(prmtop, path), tmp_path)


def test_a_gzip_file_is_not_unpacked_without_end(tmp_path):
    path = save(
        tmp_path, "a.gz", gzip.compress(b"%FLAG POINTERS\n") + 70 * gzip.compress(b" " * 2**20)
    )
    with pytest.raises(ValueError, match=r"a.gz: it unpacks to over 200 times"):
        read_input(path, save(tmp_path, "a.rst7", CHAIN))


def test_binary_files_and_states_may_be_gzip(tmp_path):
    prmtop = save(tmp_path, "a.prmtop", samples.prmtop())
    loaded = read_input(prmtop, samples.netcdf_restart(tmp_path / "a.nc", samples.VELOCITIES))
    write_prepared(tmp_path / "a.mlxmd", loaded)
    write_state(tmp_path / "a.xml", loaded.positions, loaded.velocities, loaded.system.box)
    for name in "a.nc", "a.xml", "a.mlxmd":
        packed = save(tmp_path, "packed", gzip.compress((tmp_path / name).read_bytes()))
        again = read_input(packed) if name == "a.mlxmd" else read_input(prmtop, packed)
        assert np.array_equal(again.velocities, loaded.velocities)

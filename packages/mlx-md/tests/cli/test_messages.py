"""Whatever the streams and the names are: no traceback, and no file's control characters."""

import json
import os
import shlex
import signal
import traceback
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import input_samples as samples
from argon import write_argon
from command_line import attempt, launch, log_of, refusal, succeed
from mlx_md import files
from mlx_md.model.text import printable
from mlx_md.selection import select

CLEAR = "\x1b[H"
FULL = "os.dup2(os.open('/dev/full', os.O_WRONLY), {})"
UNREAD = "reader, writer = os.pipe(); os.close(reader); os.dup2(writer, {})"
needs_dev_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


@pytest.fixture(autouse=True)
def _in_a_folder_with_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_argon("argon.mlxmd")


def outcome(line, first):
    with launch(line, first=f"import os; {first}") as process:
        out, err = process.communicate()
    return process.returncode, out, err


@pytest.mark.parametrize(
    "first",
    ["os.closerange(0, 3)", UNREAD.format(1), pytest.param(FULL.format(1), marks=needs_dev_full)],
)
def test_a_run_finishes_though_nobody_hears_it(first):
    assert outcome("run argon.mlxmd --out a --steps 2", first) == (0, "", "")
    assert log_of("a")["step"].tolist() == [1, 2]


@pytest.mark.parametrize(
    "first", ["os.close(1)", pytest.param(FULL.format(1), marks=needs_dev_full)]
)
def test_a_result_that_cannot_be_printed_is_an_error(first):
    status, _, err = outcome("energy argon.mlxmd", first)
    assert (status, err.startswith("error: standard output"), err.count("\n")) == (1, True, 1)


def test_an_error_that_cannot_be_printed_keeps_its_status():
    assert outcome("resume nowhere", UNREAD.format(2)) == (1, "", "")


def test_ctrl_c_during_the_imports_is_quiet():
    # `python -m` looks in the working directory first, so this stands in for a slow library.
    Path("numpy.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)\n")
    first = "import signal; signal.signal(signal.SIGINT, signal.SIG_DFL)"
    assert outcome("--version", first) == (-signal.SIGINT, "", "")


def test_a_deleted_working_directory_stops_only_what_needs_it(tmp_path, monkeypatch):
    os.mkdir("gone")
    monkeypatch.chdir("gone")
    os.rmdir(tmp_path / "gone")
    source, out = (shlex.quote(str(tmp_path / name)) for name in ("argon.mlxmd", "a"))
    succeed(f"run {source} --out {out} --steps 2")
    assert refusal(f"run {source} --out b --steps 2").startswith("error: b: No such file")
    assert "working directory has been deleted" in refusal("resume ../a --steps 4")


@pytest.mark.parametrize("name", [os.fsdecode(b"caf\xe9"), f"a{CLEAR}\nb", r"$\frac$"])
def test_any_name_of_a_folder_is_shown_safely(name):
    try:
        os.mkdir(name)
    except OSError:
        pytest.skip("this file system refuses the name")
    word = shlex.quote(name)
    shown = succeed(f"run argon.mlxmd --out {word} --steps 2") + succeed(f"plot {word}")
    Path(name, "log.csv").unlink()
    shown += succeed(f"resume {word}") + refusal(f"resume {word} --steps 4")
    assert shown.count(printable(name)) >= 4
    assert shown.replace("\n", "").isprintable()


@pytest.mark.parametrize("control", [CLEAR, "\x9b2J", "\u202eab"])
def test_control_characters_of_a_file_reach_no_message_or_traceback(control):
    samples.save(".", "a.pdb", samples.pdb().replace("HOH", control, 3).replace(" O\n", " S\n", 1))
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        pytest.raises(ValueError, match="No template") as error,
    ):
        files.read_input("a.pdb", forcefield="tip3p.xml")
    assert control[0] not in "".join([*traceback.format_exception(error.value), *map(str, caught)])
    assert control[0] not in refusal("energy a.pdb --forcefield tip3p.xml")


def test_nor_do_those_of_a_prepared_system_or_of_settings():
    start = files.read_input("argon.mlxmd")
    topology = replace(start.system.topology, atom_names=np.full(start.system.atoms, CLEAR))
    with pytest.raises(ValueError, match=r"there are \\x1b\[H"):
        select(topology, "name C")
    files.write_prepared("odd", replace(start, system=replace(start.system, topology=topology)))
    out = succeed(f"run odd --out a --steps 2 --save 'name {CLEAR}'")
    assert r"(name \x1b[H)" in out
    assert CLEAR not in Path("a/header.txt").read_text()
    record = json.loads(Path("a/run.json").read_text())
    record["settings"]["restrain"] = f"name {CLEAR}"
    Path("a/run.json").write_text(json.dumps(record))
    assert CLEAR not in refusal("resume a --steps 4")


@given(st.text())
def test_printable_text_has_only_what_a_terminal_shows(text):
    shown = printable(text)
    assert "".join(shown.split()).isprintable()
    assert len(shown.splitlines()) <= 1
    assert shown == text or not text.isprintable()


def test_an_unforeseen_error_gets_a_message(monkeypatch):
    monkeypatch.setattr(files, "plot", lambda *_: {}["key"])
    result = attempt("plot .")
    assert (result.status, result.err.splitlines()[0]) == (1, "error: KeyError: 'key'")

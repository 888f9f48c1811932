"""A run writes only to what it opened, and a refused command changes nothing."""

import errno
import fcntl
import json
import os
import resource
import shutil
import stat
from pathlib import Path

import pytest

from argon import assert_same_job, write_argon
from command_line import assert_same_run, attempt, contents, launch, refusal, succeed
from mlx_md import files
from mlx_md.files.checkpoint import read_particles
from mlx_md.jobs import Run

OPTIONS = "--steps 12 --seed 1 --report-every 2 --frame-every 2"
REPLICAS = f"{OPTIONS} --temperatures 300 310 --exchange-every 2"


@pytest.fixture(autouse=True)
def _in_a_folder_with_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_argon("argon.mlxmd")


def disturbed(action, options=OPTIONS, step=6):
    """Run in `a`, and do `action` once, when the outputs of `step` are on the disk."""
    write_outputs, pending = Run.write_outputs, [action]

    def write_then_act(run):
        write_outputs(run)
        if run.step == step and pending:
            run.outputs.marks()
            pending.pop()()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Run, "write_outputs", write_then_act)
        result = attempt(f"run argon.mlxmd --out a {options}")
    assert not pending
    return result


def assert_stopped(result, cause):
    assert (result.status, "Finished" in result.out) == (1, False)
    assert cause in result.err


@pytest.mark.parametrize(
    ("options", "same"), [(OPTIONS, assert_same_run), (REPLICAS, assert_same_job)]
)
def test_a_moved_run_stops_in_its_own_folder_and_spares_the_next_of_its_name(options, same):
    newer = {}

    def move_and_start_anew():
        os.rename("a", "moved")
        succeed(f"run argon.mlxmd --out a {options}")
        newer.update(contents("a"))

    result = disturbed(move_and_start_anew, options)
    assert_stopped(result, f"a: the folder was moved to {Path.cwd() / 'moved'}")
    assert "checkpoint of step 6 is kept" in result.err
    assert contents("a") == newer
    succeed("resume moved")
    same(Path("moved"), Path("a"))


@pytest.mark.parametrize("options", [OPTIONS, REPLICAS])
def test_a_deleted_folder_is_not_written_again(options):
    def delete_and_remake():
        shutil.rmtree("a")
        os.mkdir("a")

    result = disturbed(delete_and_remake, options)
    assert_stopped(result, "a: the folder was deleted")
    assert "is kept" not in result.err
    assert contents("a") == {}


def put_another(path):
    path.unlink()
    path.write_text("another")


@pytest.mark.parametrize("step", [6, 12])
@pytest.mark.parametrize(
    "harm", [Path.unlink, put_another, lambda path: path.write_text("another")]
)
@pytest.mark.parametrize("name", ["log.csv", "trajectory.xtc"])
def test_a_lost_output_stops_a_run_whose_checkpoint_starts_a_stage(name, harm, step):
    path = Path("a", name)
    assert_stopped(disturbed(lambda: harm(path), step=step), f"error: {path}: ")
    assert not Path("a/state.xml").exists()
    assert not path.exists() or path.read_text() == "another"
    assert read_particles("a/checkpoint.mlxmd").step >= step
    assert "mlx-md run a/checkpoint.mlxmd --out" in refusal("resume a")
    succeed("run a/checkpoint.mlxmd --out b --steps 1")


def test_an_output_that_was_changed_in_place_is_not_finished():
    def flip():
        with open("a/log.csv", "r+b") as log:
            log.write(b"S")

    assert_stopped(disturbed(flip), "log.csv: something else changed it")


@pytest.mark.parametrize(
    ("options", "name"),
    [
        (OPTIONS, "trajectory.xtc"),
        (OPTIONS, ".mlx-md.lock"),
        (OPTIONS, "system.mlxmd"),
        (REPLICAS, "exchange.csv"),
        (REPLICAS, "replica-001"),
        (REPLICAS, "replica-001/log.csv"),
    ],
)
def test_a_run_goes_on_once_what_was_moved_is_back(options, name):
    def move_away():
        os.rename(f"a/{name}", "away")
        assert "another process" in refusal("resume a")

    result = disturbed(move_away, options)
    assert_stopped(result, f"a/{name}: ")
    assert "checkpoint of step 6 is kept" in result.err
    os.rename("away", f"a/{name}")
    succeed("resume a")
    succeed(f"run argon.mlxmd --out unbroken {options}")
    (assert_same_run if options == OPTIONS else assert_same_job)(Path("a"), Path("unbroken"))


def test_a_change_of_the_working_directory_moves_nothing(tmp_path):
    Path("elsewhere/a").mkdir(parents=True)
    assert disturbed(lambda: os.chdir("elsewhere")).status == 0
    assert contents(tmp_path / "elsewhere/a") == {}
    assert files.read_state(tmp_path / "a").step == 12


@pytest.mark.parametrize(
    "name",
    [
        "replica-001/trajectory.xtc",
        "replica-001/log.csv",
        "replica-001/checkpoint.mlxmd",
        "replica-001/run.json",
        "exchange.csv",
    ],
)
def test_a_refused_extension_of_replicas_changes_nothing(name):
    succeed(f"run argon.mlxmd --out a {REPLICAS}")
    for lock in Path("a").rglob(".mlx-md.lock"):  # as after a copy that left out hidden files
        lock.rename(lock.with_name(".draft.partial"))
    Path("a", name).unlink()
    before = contents("a")
    assert "mlx-md run a/replica-000/checkpoint.mlxmd" in refusal("resume a --steps 20")
    assert contents("a") == before


def test_a_read_only_folder_is_refused_before_any_change(monkeypatch):
    succeed(f"run argon.mlxmd --out a {REPLICAS}")
    before, access = contents("a"), os.access

    def as_for_a_user(path, mode, **options):  # the superuser may write anywhere
        return Path(path).name != "replica-001" and access(path, mode, **options)

    monkeypatch.setattr(os, "access", as_for_a_user)
    assert "replica-001: the folder is read-only" in refusal("resume a --steps 20")
    assert contents("a") == before


@pytest.mark.parametrize("name", ["run.json", "checkpoint.json"])
def test_any_wrong_value_in_a_record_is_refused_by_name(name):
    succeed(f"run argon.mlxmd --out a {REPLICAS}")
    path = Path("a", name)
    record = json.loads(path.read_text())
    tables = [record["settings"]] if name == "run.json" else [record, record["ladder"]]
    for table, key in [(each, name) for each in tables for name in each]:
        right = table[key]
        for wrong in ({"a": 1}, [[]], -1e300):
            table[key] = wrong
            path.write_text(json.dumps(record))
            assert f"error: {path}: cannot be read" in refusal("resume a --steps 20"), key
        table[key] = right


@pytest.mark.parametrize("hard_too", [False, True])
def test_replicas_under_a_low_limit_on_open_files(hard_too):
    hard = 128 if hard_too else resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    limit = f"import resource as r; r.setrlimit(r.RLIMIT_NOFILE, (128, {hard}))"
    with launch("run argon.mlxmd --out a --steps 1 --replicas 43", first=limit) as process:
        _, err = process.communicate()
    assert Path("a/completed.json").exists() != hard_too, err
    assert (Path("a").exists(), "ulimit -Hn" in err) == (not hard_too, hard_too)


def test_macos_gets_a_full_flush_of_files_and_folders(monkeypatch):
    flushed = []

    def control(descriptor, command):
        assert command == 51
        flushed.append(os.fstat(descriptor))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    succeed(f"run argon.mlxmd --out a {OPTIONS}")
    results = {path.stat().st_ino for path in Path("a").glob("[a-z]*")}
    assert results | {os.stat(name).st_ino for name in ".a"} <= {each.st_ino for each in flushed}
    assert stat.S_ISDIR(flushed[-1].st_mode)


@pytest.mark.parametrize("number", [errno.ENOTSUP, errno.EIO])
def test_only_an_unsupported_full_flush_falls_back_to_fsync(number, monkeypatch):
    def control(*_):
        raise OSError(number, os.strerror(number))

    synced = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", synced.append)
    result = attempt("prepare argon.mlxmd --out copy")
    assert (result.status, len(synced)) == ((0, 2) if number == errno.ENOTSUP else (1, 0))
    assert Path("copy").exists() == (number == errno.ENOTSUP)

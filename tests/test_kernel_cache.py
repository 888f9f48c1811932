"""A damaged kernel cache is built again, and never loaded."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import pytest

from mlx_pme import _simt

CONTENT = bytes(range(256)) * 40


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def put_a_folder(path):
    path.unlink()
    (path / "inner").mkdir(parents=True)
    path.chmod(0)


def put_a_pipe(path):
    path.unlink()
    os.mkfifo(path)


def put_a_dead_link(path):
    path.unlink()
    path.symlink_to("nowhere")


def make_unreadable(path):
    path.write_bytes(b"")  # as root can read any file
    path.chmod(0)


DAMAGE = {
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 3),
    "emptied": lambda path: os.truncate(path, 0),
    "deleted": lambda path: path.unlink(),
    "a bit flipped": flip_a_bit,
    "a folder": put_a_folder,
    "a pipe": put_a_pipe,
    "a dead link": put_a_dead_link,
    "unreadable": make_unreadable,
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "mlx-md"


def fetch(key="key"):
    return _simt.cache.cached("kernel", key, lambda out: out.write_bytes(CONTENT + key.encode()))


@pytest.mark.parametrize("suffix", ["", ".sha256"])
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damage_is_repaired_by_several_at_once(folder, damage, suffix):
    path = fetch()
    damage(path.with_name(path.name + suffix))
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: fetch().read_bytes(), range(8))) == {CONTENT + b"key"}
    assert _simt.cache.cached("kernel", "key", lambda _: pytest.fail("built again")) == path
    assert len(list(folder.iterdir())) == 2


def test_another_kernel_with_its_checksum_is_not_taken(folder):
    path, other = fetch(), fetch("other")
    for suffix in "", ".sha256":
        shutil.copy(f"{other}{suffix}", f"{path}{suffix}")
    assert fetch().read_bytes() == CONTENT + b"key"


def test_a_full_disk_is_a_build_error(folder):
    def build(out):
        raise OSError("No space left on device")

    with pytest.raises(_simt.BuildError, match=r"No space left.*XDG_CACHE_HOME"):
        _simt.cache.cached("kernel", "key", build)


LAUNCH = """
import sys, pathlib, mlx.core as mx
from mlx_pme import _simt
print(_simt.Kernel(pathlib.Path(sys.argv[1]))(8, x=mx.ones(8), out=(8,))[0].sum().item())
"""


def test_processes_start_together_on_kernels_that_were_cut_short(folder, tmp_path):
    source = tmp_path / "twice.h"
    source.write_text(
        "KERNEL twice(Item i, IN(float) x, OUT(float) out) {\n  out[i] = 2.f * x[i];\n}\n"
    )

    def launch(_):
        return subprocess.check_output([sys.executable, "-c", LAUNCH, source], text=True)

    assert launch(0) == "16.0\n"
    for built in set(folder.iterdir()) - set(folder.glob("*.sha256")):
        DAMAGE["cut short"](built)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(launch, range(2))) == ["16.0\n"] * 2


def probe(folder, name, statement):
    path = folder / f"{name}.h"
    path.write_text(f"KERNEL {name}(Item i, IN(float) x, OUT(float) out) {{\n  {statement}\n}}\n")
    return _simt.Kernel(path)


def test_kernels_are_built_together_and_a_faulty_one_raises_at_its_launch(folder, monkeypatch):
    monkeypatch.setattr(_simt.host, "threads", lambda: 3)
    statements = {"twice": "out[i] = 2.f * x[i];", "copy": "out[i] = x[i];"}
    statements["faulty"] = "#if ON_HOST\n  nonsense;\n#endif"
    twice, copy, faulty = (probe(folder.parent, *item) for item in statements.items())
    with mx.stream(mx.cpu):
        _simt.build_together(twice, copy, faulty)
        with pytest.raises(_simt.BuildError, match="nonsense"):
            faulty(8, x=mx.ones(8), out=(8,))
        monkeypatch.setattr(_simt.host, "_load", lambda *_: pytest.fail("built again"))
        assert [k(8, x=mx.ones(8), out=(8,))[0].sum().item() for k in (twice, copy)] == [16, 8]

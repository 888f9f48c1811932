"""tools/release.py, on a scratch repository with one library and a stand-in for the checks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

TOOL = Path(__file__).parents[1] / "tools" / "release.py"
PME = "packages/mlx-pme"
FILES = {
    "packages/_simt/kernel.py": "",
    "packages/mlx-md/pyproject.toml": (
        '[project]\nversion = "0.1.0"\ndependencies = ["numpy>=2", "mlx-pme>=0.1,<0.3"]\n'
    ),
    "packages/mlx-md/CHANGELOG.md": "## 0.1.0\n\nFirst.\n",
    f"{PME}/pyproject.toml": '[project]\nversion = "0.1.0"\n',
    f"{PME}/CHANGELOG.md": (
        "## 0.3.0\n\nThird.\n\n## 0.2.10\n\nLater.\n\n## 0.2.2\n\n"
        "## 0.2.0\n\nSecond.\n\n## 0.1.0\n\nFirst.\n"
    ),
    "tools/release.py": TOOL.read_text(),
    "tools/check_packages.py": (
        "import sys\n"
        "print('checked', open(f'packages/{sys.argv[1]}/pyproject.toml').readlines()[1])\n"
        "print('options', sys.argv[2:])"
    ),
}


def git(*arguments):
    return subprocess.check_output(["git", *arguments], text=True).strip()


def commit(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    git("add", ".")
    git("commit", "-m", "Change")


def release(*arguments):
    command = [sys.executable, "tools/release.py", *arguments]
    return subprocess.run(command, text=True, capture_output=True)


def refusal(*arguments):
    def state():
        return git("show-ref"), git("status", "--porcelain"), git("diff")

    before, run = state(), release(*arguments)
    assert run.returncode
    assert state() == before
    return run.stderr


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)  # under a git hook, they would point at the real repository
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    git("init", "-q", "-b", "main")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.invalid")
    commit(FILES)


def test_bumps_checks_and_tags_one_package():
    run = release("mlx-pme", "0.2.0")
    assert run.returncode == 0, run.stderr
    assert 'checked version = "0.2.0"' in run.stdout
    assert git("describe") == "mlx-pme-v0.2.0"
    assert git("tag", "--format=%(contents)") == "mlx-pme 0.2.0\n\nSecond."
    assert git("diff", "--name-only", "HEAD^") == f"{PME}/pyproject.toml"
    assert git("show", f"HEAD:{PME}/pyproject.toml") == '[project]\nversion = "0.2.0"'


def test_a_first_release_needs_no_bump_and_is_made_once():
    head = git("rev-parse", "HEAD")
    assert release("mlx-pme", "0.1.0").returncode == 0
    assert git("rev-parse", "mlx-pme-v0.1.0^{commit}") == head
    assert "already released" in refusal("mlx-pme", "0.1.0")


@pytest.mark.parametrize(
    ("version", "message"),
    [
        ("0.3.0", "outside mlx-md's range"),
        ("0.2.1", "no entry under '## 0.2.1'"),
        ("0.2.2", "no entry under '## 0.2.2'"),
        ("0.0.9", "already at 0.1.0"),
        ("next", "invalid Version"),
    ],
)
def test_refuses_a_version(version, message):
    assert message in refusal("mlx-pme", version)


def test_refuses_mlx_md_while_a_library_is_outside_its_range():
    commit({f"{PME}/pyproject.toml": '[project]\nversion = "0.3.0"\n'})
    assert "mlx-pme 0.3.0 is outside" in refusal("mlx-md", "0.1.0")


@pytest.mark.parametrize("name", ["packages/_simt/kernel.py", f"{PME}/untracked.py"])
def test_refuses_a_dirty_tree(name):
    Path(name).write_text("changed = True\n")
    assert name in refusal("mlx-pme", "0.2.0")


def test_failed_checks_undo_the_bump():
    commit({"tools/check_packages.py": "raise SystemExit(1)"})
    assert "failed its checks" in refusal("mlx-pme", "0.2.0")


def test_says_when_the_shared_launcher_calls_for_a_release():
    assert "mlx-md has never been released" in release("mlx-pme", "0.1.0").stdout
    assert "mlx-pme is unchanged since 0.1.0" in release("mlx-md", "0.1.0").stdout
    commit({f"{PME}/new.py": ""})
    assert "mlx-pme has changed since 0.1.0" in release().stdout
    commit({"packages/_simt/kernel.py": "fixed = True\n"})
    said = release("mlx-pme", "0.2.0").stdout
    assert "mlx-md needs a release: 0.1.0 ships an older copy of packages/_simt" in said
    assert "mlx-pme is unchanged since 0.2.0" in said


def test_mlx_md_is_checked_once_if_the_tree_has_the_oldest_libraries():
    git("tag", "mlx-pme-v0.0.5")  # outside the range
    said = release("mlx-md", "0.1.0").stdout
    assert said.count("checked") == 1
    assert "oldest libraries that it allows: mlx-pme 0.1.0 from the tree" in said


def test_mlx_md_is_also_checked_with_the_oldest_releases_in_its_ranges():
    for version in "0.0.5", "0.1.9", "0.1.10", "0.2.0":
        git("tag", f"mlx-pme-v{version}")
    commit({f"{PME}/pyproject.toml": '[project]\nversion = "0.2.0"\n'})
    said = release("mlx-md", "0.1.0").stdout
    assert "options []" in said
    assert "options ['--tag=mlx-pme-v0.1.9']" in said
    assert "passed with the oldest libraries that it allows: mlx-pme 0.1.9 from its tag" in said


def test_refuses_mlx_md_that_fails_with_an_old_library():
    git("tag", "mlx-pme-v0.1.0")
    commit({"tools/check_packages.py": "import sys\nsys.exit(len(sys.argv) > 2)"})
    assert "mlx-pme 0.1.0 from its tag; raise its ranges" in refusal("mlx-md", "0.1.0")


@pytest.mark.parametrize("name", ["packages/_simt/dialect.py", f"{PME}/src/layout.py"])
def test_a_patch_release_keeps_its_interfaces(name):
    commit({name: "SOME_VERSION = 1\n"})
    git("tag", "mlx-pme-v0.2.0")
    commit({name: "SOME_VERSION = 2\n"})
    assert "SOME_VERSION = 2 is new since mlx-pme 0.2.0" in refusal("mlx-pme", "0.2.10")
    commit({name: "SOME_VERSION = 1\n"})
    assert release("mlx-pme", "0.2.10").returncode == 0

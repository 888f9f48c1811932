"""The README's `pip install .` installs the source as it is now."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_pip_keeps_no_wheel_of_ours_for_a_later_install(tmp_path):
    pytest.importorskip("hatchling", reason="needs the dev extra")
    lines = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    for name in "mlx-constraints", "mlx-md", "mlx-neighbor", "mlx-pme":
        folder = tmp_path / "packages" / name
        folder.mkdir(parents=True)
        (folder / f"{name.replace('-', '_')}.py").touch()
        (folder / "pyproject.toml").write_text(
            '[build-system]\nrequires = []\nbuild-backend = "hatchling.build"\n'
            f'[project]\nname = "{name}"\nversion = "1"\n'
        )
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation"]
    command += ["--no-index", "--cache-dir", tmp_path / "cache", "-w", tmp_path / "wheels"]
    command += [line.replace("{root:uri}", tmp_path.as_uri()) for line in lines]
    subprocess.run(command, check=True)

    assert len(list(tmp_path.glob("wheels/*.whl"))) == 4
    assert not list(tmp_path.glob("cache/**/*.whl"))

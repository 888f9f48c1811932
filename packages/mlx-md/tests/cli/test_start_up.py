"""The command imports only what it needs."""

import re
import subprocess
import sys

import pytest
from typer.main import get_command

from command_line import write_water
from mlx_md.cli import COMMANDS, application


def imported_by(*arguments, **options):
    command = [sys.executable, "-X", "importtime", "-m", "mlx_md", *arguments]
    run = subprocess.run(command, text=True, capture_output=True, **options)
    return run, set(re.findall(r"^import time:.*\| +(\S+)$", run.stderr, re.M))


def test_the_help_lists_every_command_without_numpy_or_mlx():
    run, modules = imported_by("--help", check=True)
    assert all(name in run.stdout for name in COMMANDS)
    assert "typer" in modules
    assert not {"numpy", "mlx"} & modules


def test_the_list_gives_each_commands_own_summary():
    listed, loaded = (get_command(application(names)).commands for names in ([], list(COMMANDS)))
    assert {name: command.help for name, command in listed.items()} == {
        name: command.help.splitlines()[0] for name, command in loaded.items()
    }


@pytest.mark.parametrize("command", {module: n for n, (module, _) in COMMANDS.items()}.values())
def test_each_module_of_commands_can_be_the_first_to_be_imported(command):
    assert "--help" in imported_by(command, "--help", check=True)[0].stdout


def test_a_command_checks_the_libraries_versions(tmp_path):
    (tmp_path / "mlx_pme").mkdir()
    (tmp_path / "mlx_pme" / "__init__.py").touch()
    run, _ = imported_by("check", cwd=tmp_path)
    assert run.returncode == 1
    assert "upgrade mlx-pme" in run.stderr


def test_an_energy_needs_none_of_scipys_slow_imports(tmp_path):
    write_water(tmp_path / "water.mlxmd")
    _, modules = imported_by("energy", tmp_path / "water.mlxmd", check=True)
    parts = {name.split(".")[1] for name in modules if name.startswith("scipy.")}
    assert "sparse" in parts
    assert not parts & {"fft", "interpolate", "optimize", "spatial"}

"""mlx-md refuses, at import, a library whose interfaces it was not written for."""

import importlib
import subprocess
import sys

import pytest

from mlx_md import _siblings

INTERFACES = [(package, name) for package, names in _siblings.NEEDED.items() for name in names]


def library(package):
    return importlib.import_module(package.replace("-", "_"))


@pytest.mark.parametrize("package", _siblings.NEEDED)
def test_every_version_that_a_library_exports_is_checked(package):
    exported = {name for name in library(package).__all__ if name.endswith("_VERSION")}
    assert exported == set(_siblings.NEEDED[package])


@pytest.mark.parametrize(("package", "name"), INTERFACES)
@pytest.mark.parametrize("step", [-1, 1])
def test_another_version_is_named_with_its_remedy(package, name, step, monkeypatch):
    needed = _siblings.NEEDED[package][name]
    monkeypatch.setattr(library(package), name, needed + step)
    remedy = "upgrade mlx-md" if step > 0 else f"upgrade {package}"
    message = f"{package} in .* has {name} {needed + step}, and mlx-md needs {needed}: {remedy}"
    with pytest.raises(ImportError, match=message):
        _siblings.check()


def test_libraries_from_before_the_versions_stop_the_import_before_it_misses_their_names(tmp_path):
    for name in "mlx_neighbor", "mlx_pme":
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").touch()
    program = "import sys; sys.path.insert(0, sys.argv[1]); import mlx_md"
    run = subprocess.run([sys.executable, "-c", program, tmp_path], text=True, capture_output=True)
    assert "ImportError: mlx-neighbor in " in run.stderr
    assert "too old to have a DIALECT_VERSION" in run.stderr
    assert "upgrade mlx-pme" in run.stderr

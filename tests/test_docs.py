"""The Python examples in the manual run, its links lead somewhere, and its site is strict."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text()
    for pattern in ("*.md", "packages/*/*.md", "docs/*.md")
    for path in sorted(ROOT.glob(pattern))
}
PYTHON = re.compile(r"^```python\n(.*?)^```", re.M | re.S)
CODE = re.compile(r"^```.*?^```", re.M | re.S)


def write_input_files():
    import input_samples as samples

    Path("system.parm7").write_text(samples.prmtop())
    Path("equilibrated.rst7").write_text(samples.amber_restart())
    Path("step3_input.psf").write_text(samples.psf())
    Path("step3_input.crd").write_text(samples.charmm_crd())
    Path("toppar.str").write_text(samples.STREAM)


def mlx_md(line):
    subprocess.run([sys.executable, "-m", "mlx_md", *shlex.split(line)], check=True)


def run_a_short_production():
    from openmm import app

    pytest.importorskip("mdtraj")
    shutil.copy(Path(app.__file__).parent / "data" / "test.pdb", "villin.pdb")
    line = "run villin.pdb --forcefield amber14-all.xml amber14/tip3p.xml --out 4-production"
    mlx_md(f"{line} --steps 10 --frame-every 5 --report-every 5 --save protein")


def run_a_short_membrane():
    from openmm import app

    pytest.importorskip("mdtraj")
    line = "--forcefield amber19/lipid21.xml amber19/tip3p.xml --out 4-production --steps 2"
    mlx_md(f"run {Path(app.__file__).parent / 'data' / 'POPC.pdb'} {line} --save 'not water'")


def run_a_short_exchange():
    from argon import write_argon

    pytest.importorskip("pymbar")
    write_argon("argon.mlxmd")
    mlx_md(
        "run argon.mlxmd --out remd --steps 150 --temperatures 200 210 --exchange-every 5 --seed 1"
    )


def run_short_umbrellas():
    from openmm import app

    from mlx_md import files, from_openmm
    from small_systems import alanine_dipeptide

    topology, positions = alanine_dipeptide()
    system = from_openmm(
        app.ForceField("amber99sb.xml").createSystem(topology, constraints=app.HBonds), topology
    )
    files.write_prepared("dipeptide.mlxmd", files.Input(system, positions))
    line = "run dipeptide.mlxmd --out phi --steps 40 --seed 1 --umbrella --windows 2"
    mlx_md(f"{line} --distance 'resname ACE' 'resname NME' --range 0.5 0.6")


# The files that a page takes its reader to have. These import late, as a library's README is also
# run where nothing else is installed.
PREPARATIONS = {
    "docs/files.md": write_input_files,
    "docs/membrane.md": run_a_short_membrane,
    "docs/preparing.md": lambda: pytest.importorskip("pdbfixer", reason="needs PDBFixer"),
    "docs/free-energy.md": run_short_umbrellas,
    "docs/replicas.md": run_a_short_exchange,
    "docs/tutorial.md": run_a_short_production,
}


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if PYTHON.search(text)])
def test_python_blocks(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page in PREPARATIONS:
        PREPARATIONS[page]()
    text, namespace = PAGES[page], {"__name__": "__main__"}
    for block in PYTHON.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(1))  # for the traceback
        exec(compile(lines_above + block[1], ROOT / page, "exec"), namespace)


def anchors(path):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", CODE.sub("", path.read_text()), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(path):
    prose = re.sub(r"`[^`\n]*`", "", CODE.sub("", path.read_text()))
    for link in re.findall(r"\]\(([^)\s]+)", prose):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = path.parent / unquote(url.path) if url.path else path
        if not target.exists() or (
            url.fragment and target.suffix == ".md" and url.fragment not in anchors(target)
        ):
            yield link


@pytest.mark.parametrize("page", PAGES)
def test_relative_links(page):
    assert list(broken_links(ROOT / page)) == []


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `box`, once\n[a](#the-box-once) [b](page.md#gone) ![c](gone.png)")
    assert list(broken_links(page)) == ["page.md#gone", "gone.png"]


def test_a_broken_link_anchor_or_reference_fails_the_site(tmp_path):
    pytest.importorskip("myst_parser", reason="needs the docs extra")
    (tmp_path / "docs").mkdir()
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples/script.py").touch()
    (tmp_path / "packages/p").mkdir(parents=True)
    (tmp_path / "packages/p/README.md").write_text("# P\n\n[sound](../../examples)")
    (tmp_path / "packages/p/CHANGELOG.md").write_text("# Changes")
    (tmp_path / "docs/api.md").write_text("# The `box`, once")
    (tmp_path / "README.md").write_text(
        "# Front\n\n[sound](docs/api.md#the-box-once) [sound](examples/script.py)\n"
        "[a](docs/gone-page.md) [b](docs/api.md#gone-heading) [c](examples/gone-script.py)"
    )
    (tmp_path / "docs/mlx_sample.py").write_text(
        '__all__ = ["LIMIT", "kick"]\nLIMIT = 3\n'
        'def kick(): "Sound: `mlx_sample.LIMIT`, |r| and `Pair`s. Not: `mlx_sample.gone_name`."'
    )
    settings = (ROOT / "docs/conf.py").read_text()
    settings += 'import sys\nsys.path.append(str(Path(__file__).parent))\nMODULES = ["mlx_sample"]'
    (tmp_path / "docs/conf.py").write_text(settings)

    command = [sys.executable, "-m", "sphinx", "-q", "-W", "-c", "docs", ".", "site"]
    build = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert build.returncode == 1
    faults = {re.sub(r".*gone[-_]([a-z]+).*", r"\1", line) for line in build.stderr.splitlines()}
    assert faults == {"heading", "name", "page", "script"}

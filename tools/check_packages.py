"""Check that each package stands alone: as an sdist, as a wheel, and installed from git.

    python tools/check_packages.py [PACKAGE ...] [--tag TAG] [-- PYTEST OPTIONS]

Each package's tests and README run in a new environment that holds only its wheel, built from its
sdist, and what that declares. Other projects' wheels are fetched first and all installs then go
without an index, so none can find a name of ours there. Installs from git take the last commit.
"""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import tomllib
import venv
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = sorted(path.parent.name for path in ROOT.glob("packages/*/pyproject.toml"))
# Before version 24.1, pip refuses a git URL without a host.
GIT_URL = ROOT.as_uri().replace("file://", "git+file://localhost", 1)


class CheckFailed(Exception):
    pass


def require(condition, message):
    if not condition:
        raise CheckFailed(message)


def run(*command, cwd=None, fails=False):
    """The output of a command that must succeed, or must fail."""
    done = subprocess.run(command, cwd=cwd, text=True, capture_output=True)
    words = " ".join(map(str, command))
    require(bool(done.returncode) == fails, f"{words}\n{done.stdout}{done.stderr}")
    return done.stderr if fails else done.stdout


def pyproject(package):
    return tomllib.loads((ROOT / "packages" / package / "pyproject.toml").read_text())


def siblings(package):
    """Those of our packages that `package` declares."""
    names = {Requirement(line).name for line in pyproject(package)["project"]["dependencies"]}
    return names & set(PACKAGES)


def module(package):
    return package.replace("-", "_")


class Environment:
    """An empty virtual environment, which installs only from the folder `wheels`."""

    def __init__(self, folder, wheels):
        venv.create(folder, symlinks=True)
        self.folder, self.python, self._wheels = folder, folder / "bin" / "python", wheels

    def run(self, program, *arguments, fails=False):
        return run(self.folder / "bin" / program, *arguments, cwd=self.folder, fails=fails)

    def install(self, requirement):
        self._pip("install", "--no-compile", "--no-index", "-f", self._wheels, requirement)

    def require_only(self, packages):
        listed = {entry["name"] for entry in json.loads(self._pip("list", "--format=json"))}
        found = listed & set(PACKAGES)
        require(found == set(packages), f"expected {sorted(packages)}, but got {sorted(found)}")

    def _pip(self, *arguments):
        return run(sys.executable, "-m", "pip", "--python", self.python, *arguments)


def fetch_dependencies(packages, folder):
    lines = set()
    for package in packages:
        settings = pyproject(package)
        extras = settings["project"]["optional-dependencies"]
        lines.update(settings["build-system"]["requires"], settings["project"]["dependencies"])
        lines.update(*(extras.get(extra, []) for extra in ("cpu", "io", "test")))
    others = sorted(line for line in lines if Requirement(line).name not in PACKAGES)
    run(sys.executable, "-m", "pip", "wheel", "--wheel-dir", folder, *others)


def build(package, folder):
    """Build the sdist and, from that, the wheel. Both must hold all the source, as real files."""
    project = ROOT / "packages" / package
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, project)
    stem = f"{module(package)}-{pyproject(package)['project']['version']}"
    with tarfile.open(folder / f"{stem}.tar.gz") as archive:
        in_sdist = {m.name.removeprefix(f"{stem}/") for m in archive if m.isfile()}
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl") as archive:
        in_wheel = set(archive.namelist())

    source = files(project / "src")
    source |= {f"{module(package)}/{name}" for name in ("py.typed", "_simt/prelude/metal.h")}
    for_sdist = {f"src/{name}" for name in source} | {"CHANGELOG.md", "LICENSE", "README.md"}
    for_sdist |= {f"tests/{name}" for name in files(project / "tests")}
    for_wheel = source | {f"{stem}.dist-info/licenses/LICENSE"}
    for kind, held, wanted in ("sdist", in_sdist, for_sdist), ("wheel", in_wheel, for_wheel):
        require(wanted <= held, f"the {kind} of {package} lacks {sorted(wanted - held)}")
        litter = sorted(n for n in held if "__pycache__" in n or n.split("/")[0].endswith("_cache"))
        require(not litter, f"the {kind} of {package} holds {litter}")


def build_release(package, tag, folder):
    """Build a library's wheel as it was at a tag."""
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "source.tar")
        run("git", "archive", "-o", archive, tag, f"packages/{package}", "packages/_simt", cwd=ROOT)
        run("tar", "-xf", archive, "-C", scratch)
        project = Path(scratch, "packages", package)
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, project)


def files(folder):
    return {
        (Path(parent) / name).relative_to(folder).as_posix()
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
        if Path(parent).name != "__pycache__" and not name.startswith(".")
    }


def install_wheel(package, environment):
    """Add one extra at a time, so that the tests' dependencies cannot hide an undeclared one."""
    statement = f"import {module(package)}"
    if sys.platform == "linux":  # on a Mac, MLX always has a back end
        environment.install(package)
        message = environment.run("python", "-c", statement, fails=True).splitlines()[-1]
        named = all(f"[{extra}]" in message for extra in ("cpu", "cuda12", "cuda13"))
        require(named, f"{statement}, with no back end, does not name the extras: {message}")
    environment.install(f"{package}[cpu]")
    environment.run("python", "-c", statement)
    if package == "mlx-md":
        environment.run("mlx-md", "--help")
    environment.install(f"{package}[cpu,test]")
    environment.require_only({package, *siblings(package)})


def install_library_from_git(environment):
    environment.install(f"mlx-pme[cpu] @ {GIT_URL}#subdirectory=packages/mlx-pme")
    environment.require_only({"mlx-pme"})
    environment.run("python", "-c", "import mlx_pme")


def install_workspace_from_git(environment):
    environment.install(f"mlx-md-workspace[cpu] @ {GIT_URL}")
    environment.require_only(PACKAGES)
    environment.run("python", "-c", "import openmm")
    environment.run("mlx-md", "check")


def run_tests(package, environment, options):
    tests = f"packages/{package}/tests"
    readme = f"tests/test_docs.py::test_python_blocks[packages/{package}/README.md]"
    command = [environment.python, "-m", "pytest", tests, readme, *options]
    command += ["-o", f"pythonpath=tests {tests}"]  # without the helpers of the other packages
    require(subprocess.run(command, cwd=ROOT).returncode == 0, f"the tests of {package} fail")


def check(packages, tags, options, scratch):
    def announce(step):
        print(f"[{time.monotonic() - start:4.0f} s] {step}", flush=True)

    start, wheels = time.monotonic(), scratch / "wheels"
    needed = sorted(set(packages).union(*map(siblings, packages)))
    announce(f"building {', '.join(tags.get(package, package) for package in needed)}")
    fetch_dependencies(needed, wheels)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = []
        if packages == PACKAGES:
            # Done before our wheels are in the folder, so that these cannot fall back on them.
            jobs += [
                pool.submit(install, Environment(scratch / install.__name__, wheels))
                for install in (install_workspace_from_git, install_library_from_git)
            ]
        jobs += [pool.submit(build, name, scratch / "dist") for name in needed if name not in tags]
        jobs += [pool.submit(build_release, *item, scratch / "dist") for item in tags.items()]
        for job in jobs:
            job.result()
        for wheel in (scratch / "dist").glob("*.whl"):
            wheel.rename(wheels / wheel.name)

        announce("installing each from its wheel")
        environments = [Environment(scratch / package, wheels) for package in packages]
        list(pool.map(install_wheel, packages, environments))
    for package, environment in zip(packages, environments, strict=True):
        announce(f"testing {package}")
        run_tests(package, environment, options)
    announce("all packaging checks passed")


def main():
    words = [*sys.argv[1:], "--"]
    split = words.index("--")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("packages", nargs="*", help="default: all, with the installs from git")
    parser.add_argument(
        "--tag",
        action="append",
        default=[],
        help="give mlx-md a library as it was released, such as mlx-pme-v0.2.0; may be repeated",
    )
    arguments = parser.parse_args(words[:split])
    packages = sorted(set(arguments.packages)) or PACKAGES
    tags = {tag.rpartition("-v")[0]: tag for tag in arguments.tag}
    if not set(packages) <= set(PACKAGES):
        parser.error(f"the packages are {', '.join(PACKAGES)}")
    if tags and (packages != ["mlx-md"] or not set(tags) <= siblings("mlx-md")):
        parser.error("--tag goes with mlx-md alone, and names a release of one of its libraries")
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            check(packages, tags, words[split + 1 : -1], Path(scratch))
        except CheckFailed as error:
            sys.exit(f"failed: {error}")


if __name__ == "__main__":
    main()

"""Bump, check and tag one package, or with no arguments say which are due for a release.

    python tools/release.py mlx-pme 0.2.0

This makes a commit and the tag mlx-pme-v0.2.0. It pushes and uploads nothing. mlx-md is also
tested with the oldest version of each library that it allows.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = sorted(path.parent.name for path in ROOT.glob("packages/*/pyproject.toml"))
SHARED = "packages/_simt"


class Refusal(Exception):
    pass


def git(*arguments):
    done = subprocess.run(["git", *arguments], cwd=ROOT, text=True, capture_output=True)
    if done.returncode:
        raise Refusal(f"git {arguments[0]} failed: {done.stderr}")
    return done.stdout.strip()


def pyproject(package):
    return ROOT / "packages" / package / "pyproject.toml"


def project(package):
    return tomllib.loads(pyproject(package).read_text())["project"]


def releases(package):
    tags = git("tag", "--list", f"{package}-v[0-9]*").split()
    return [Version(tag.removeprefix(f"{package}-v")) for tag in tags]


def last_release(package):
    return max(releases(package), default=None)


def libraries():
    """mlx-md's requirements on the other packages."""
    return [r for r in map(Requirement, project("mlx-md")["dependencies"]) if r.name in PACKAGES]


def status(package):
    version = last_release(package)
    if version is None:
        return f"{package} has never been released"
    changed = [
        folder
        for folder in (f"packages/{package}", SHARED)
        if git("diff", "--name-only", f"{package}-v{version}", "HEAD", "--", folder)
    ]
    if SHARED in changed:
        return f"{package} needs a release: {version} ships an older copy of {SHARED}"
    return f"{package} {'has changed' if changed else 'is unchanged'} since {version}"


def require_newer(package, version):
    current, last = Version(project(package)["version"]), last_release(package)
    if last is not None and version <= last:
        raise Refusal(f"{package} {last} is already released; choose a later version")
    if version < current:
        raise Refusal(f"{package} is already at {current}")


def require_in_range(package, version):
    """Of a library, that mlx-md accepts it. Of mlx-md, that it accepts the libraries here."""
    for needed in libraries():
        if package in (needed.name, "mlx-md"):
            offered = version if package == needed.name else project(needed.name)["version"]
            if not needed.specifier.contains(offered, prereleases=True):
                raise Refusal(
                    f"{needed.name} {offered} is outside mlx-md's range {needed.specifier}; "
                    "change that in packages/mlx-md/pyproject.toml first"
                )


def interfaces(package, commit):
    """The lines that give the versions of its layouts, fragments and kernel dialect."""
    folders = f"packages/{package}/src", SHARED
    command = ["git", "grep", "-hE", "^[A-Z]+_VERSION = [0-9]+", commit, "--", *folders]
    return set(
        subprocess.run(command, cwd=ROOT, text=True, capture_output=True).stdout.splitlines()
    )


def require_same_interfaces(package, version):
    """A released mlx-md accepts a library's later patches, but no other interfaces at import."""
    last = last_release(package)
    if package == "mlx-md" or last is None or last.release[:2] != version.release[:2]:
        return
    if changed := interfaces(package, "HEAD") - interfaces(package, f"{package}-v{last}"):
        raise Refusal(
            f"{', '.join(sorted(changed))} is new since {package} {last}; raise the minor version"
        )


def check(package, *options):
    command = [sys.executable, ROOT / "tools" / "check_packages.py", package, *options]
    return subprocess.run(command).returncode == 0


def check_with_oldest_libraries():
    """Each is taken from its tag, or from the tree if no release in the range is as old."""
    tags, names = [], []
    for needed in libraries():
        here = Version(project(needed.name)["version"])
        oldest = min(needed.specifier.filter(releases(needed.name), prereleases=True), default=None)
        if oldest is None or here < oldest:
            names.append(f"{needed.name} {here} from the tree")
        else:
            tags.append(f"{needed.name}-v{oldest}")
            names.append(f"{needed.name} {oldest} from its tag")
    tested = f"the oldest libraries that it allows: {', '.join(names)}"
    # With no tag, these are the libraries that it has just been checked with.
    if tags and not check("mlx-md", *(f"--tag={tag}" for tag in tags)):
        raise Refusal(f"mlx-md failed with {tested}; raise its ranges, or fix it")
    print(f"mlx-md passed with {tested}")


def changelog_entry(package, version):
    path = f"packages/{package}/CHANGELOG.md"
    pattern = rf"^## {re.escape(str(version))}(?: [^\n]*)?$(.*?)(?=^## |\Z)"
    entry = re.search(pattern, (ROOT / path).read_text(), re.M | re.S)
    if not (entry and entry[1].strip()):
        raise Refusal(f"{path} has no entry under '## {version}'")
    return entry[1].strip()


def release(package, version):
    if dirty := git("status", "--porcelain"):
        raise Refusal(f"the working tree has uncommitted changes:\n{dirty}")
    require_newer(package, version)
    require_in_range(package, version)
    require_same_interfaces(package, version)
    entry = changelog_entry(package, version)

    path = pyproject(package)
    before = path.read_text()
    after = re.sub(r"^version = .*", f'version = "{version}"', before, count=1, flags=re.M)
    try:
        path.write_text(after)
        if not check(package):
            raise Refusal(f"{package} failed its checks")
        if package == "mlx-md":
            check_with_oldest_libraries()
        if after != before:
            git("commit", "-m", f"Release {package} {version}", "--", path)
    except BaseException:
        path.write_text(before)
        raise
    tag = f"{package}-v{version}"
    git("tag", "--cleanup=whitespace", "-m", f"{package} {version}\n\n{entry}", tag)
    print(f"Tagged {tag}. To publish it: git push origin HEAD {tag}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("package", nargs="?", choices=PACKAGES)
    parser.add_argument("version", nargs="?", type=Version)
    arguments = parser.parse_args()
    if arguments.package and not arguments.version:
        parser.error("give the new version too")
    try:
        if arguments.package:
            release(arguments.package, arguments.version)
        print(*map(status, PACKAGES), sep="\n")
    except Refusal as refusal:
        sys.exit(f"Not released: {refusal}")


if __name__ == "__main__":
    main()

"""What one package compiles or reads of another's cannot change without its version."""

import hashlib
import re
from pathlib import Path

import pytest

import mlx_constraints
import mlx_neighbor
import mlx_pme

ROOT = Path(__file__).parents[1]

# A digest for each version that there has been. Add to these, and change none that was released.
DIGESTS = {
    "dialect": {1: "a083166752172d03"},
    "schedule": {2: "71baadb2970b0ecc"},
    "constraint fragment": {1: "467e07b84820efaa"},
}


def code(source):
    """Without comments and line breaks, which may change freely."""
    return re.sub(r"//.*", "", source).split()


def layout(page, heading):
    """The tables and code blocks in one section of a page."""
    section = (ROOT / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^\|[^\n]*|^```.*?^```", section, re.M | re.S)


def dialect():
    preludes = sorted((ROOT / "packages/_simt/prelude").glob("*.[hc]*"))
    words = [word for path in preludes for word in code(path.read_text())]
    return mlx_pme.DIALECT_VERSION, words + layout("docs/kernels.md", "Styles")


def schedule():
    version = mlx_neighbor.SCHEDULE_VERSION
    header = (Path(mlx_neighbor.__file__).parent / "kernels/header.h").read_text()
    general = (Path(mlx_neighbor.__file__).parent / "kernels/general_pair.h").read_text()
    return version, [
        *code(mlx_neighbor.SCHEDULE_FRAGMENT),
        *re.findall(r"^#define \w+ \d+\b", header, re.M),
        *mlx_neighbor.Schedule._fields,
        *mlx_neighbor.BlockList._fields,
        *mlx_neighbor.PairSums._fields,
        *mlx_neighbor.GeneralSums._fields,
        *re.findall(r"^struct (?:Atom|Terms|OwnTerms) .*", general, re.M),
        repr([mlx_neighbor.LIST_INVALID, mlx_neighbor.POSITION_LOST]),
        *layout("docs/schedule.md", f"Layout, version {version}"),
    ]


def constraint_fragment():
    return mlx_constraints.FRAGMENT_VERSION, [
        *code(mlx_constraints.FRAGMENT),
        *mlx_constraints.Clusters._fields,
        *layout("packages/mlx-constraints/README.md", "The fragment"),
    ]


@pytest.mark.parametrize("interface", [dialect, schedule, constraint_fragment])
def test_an_interface_changes_only_with_its_version(interface):
    name, (version, words) = interface.__name__.replace("_", " "), interface()
    digest = hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]
    assert DIGESTS[name].get(version) == digest, (
        f"the {name} is not that of version {version}: raise its version, in mlx_md/_siblings.py "
        f"too, and add the digest {digest} here"
    )

"""A small part of tools/compare_engines.py."""

import shutil

import pytest

from engine_comparison import gromacs_cases
from engine_comparison.random_topologies import compare_random

pytestmark = pytest.mark.skipif(not shutil.which("gmx"), reason="needs gmx, of GROMACS 2026")


@pytest.mark.parametrize(
    ("field", "water", "sites", "scheme"),
    [
        ("amber19sb", "opc", False, "LJ-PME"),
        ("oplsaa", "tip5p", True, "force switch"),
        ("gromos54a7", "spc", False, "reaction field"),
    ],
)
def test_a_protein_from_pdb2gmx(field, water, sites, scheme, tmp_path):
    settings = {**gromacs_cases.SCHEMES[scheme], "constraints": "all-bonds" if sites else "h-bonds"}
    result = gromacs_cases.protein(
        gromacs_cases.VILLIN, field, water, tmp_path, shell=0.4, sites=sites, settings=settings
    )
    assert result.agrees, result


def test_random_topologies(tmp_path_factory):
    results = {seed: compare_random(seed, tmp_path_factory.mktemp("gmx")) for seed in range(12)}
    assert not {seed: result for seed, result in results.items() if result and not result.agrees}
    assert sum(result is not None for result in results.values()) > 8

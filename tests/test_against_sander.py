"""A small part of tools/compare_engines.py: one system that has most of what a prmtop can hold."""

import shutil

import pytest

from engine_comparison import sander_cases, sander_solvents

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ("sander", "tleap", "parmed"))),
    reason="needs sander, with AmberTools' tleap and parmed",
)


def test_ff19sb_in_opc_with_a_12_6_4_ion(tmp_path):
    script = sander_cases.solvated(
        "leaprc.protein.ff19SB leaprc.water.opc frcmod.ionslm_1264_opc",
        "m = sequence { ACE ASP ALA NME }",
        "OPCBOX",
        "ZN 1 Cl- 1",
    )
    result = sander_cases.built(script, ["add12_6_4 :ZN watermodel OPC"], tmp_path)
    assert result.agrees, result


def test_gbn2_with_the_radii_of_a_prmtop_and_with_salt(tmp_path):
    result = sander_solvents.solvated("GBn2", "a peptide", 0.15, tmp_path)
    assert result.agrees, result

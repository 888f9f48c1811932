"""Which nonbonded scheme a system gets, from the options, its file and its force field."""

import functools
import json
from dataclasses import replace

import numpy as np
import openmm
import pytest

import cases
import input_samples as samples
from mlx_md.files import read_input, write_prepared
from mlx_md.files.charmm36 import is_charmm36
from mlx_md.files.formats import Format
from mlx_md.files.parameterised import ForceFieldOptions
from mlx_md.files.scheme import describe, with_scheme
from mlx_md.system import MixedLennardJones
from nonbonded_reference import trimers

# Well depths in kcal/mol, and Rmin/2 in angstroms.
POLAR_H, WATER_O, ESTER_O = (0.046, 0.2245), (0.1521, 1.7682), (0.1, 1.65)
METHYL_22, NO_WELL = (0.08, 2.06), (0, 0)
CHARMM, GROMACS = "charmm-force-switch", "gromacs-force-switch"


@functools.cache
def with_types(*types, scale=1.0):
    """Molecules of these three types, as a reader gives them. `scale` is on 1-4 charges."""
    system, _ = trimers(cutoff=0.9, dispersion=True)
    depth, radius = np.tile(types, (64, 1)).T
    lj = MixedLennardJones(np.round(radius / 5 / 2 ** (1 / 6), 5), np.round(4.184 * depth, 5))
    product = scale * system.nonbonded.charges[system.pairs_14.atoms].prod(axis=1)
    pairs = replace(system.pairs_14, charge_product=product)
    return replace(system, nonbonded=replace(system.nonbonded, lennard_jones=lj), pairs_14=pairs)


@pytest.mark.parametrize(
    ("types", "scale", "expected"),
    [
        ((WATER_O, POLAR_H, POLAR_H), 1, True),
        ((WATER_O, NO_WELL, NO_WELL), 1, False),
        ((METHYL_22, POLAR_H, WATER_O), 1, False),
        ((METHYL_22, POLAR_H, ESTER_O), 1, True),
        ((METHYL_22, POLAR_H, ESTER_O), 1 / 1.2, False),
    ],
    ids=["CHARMM's water", "TIP3P", "CHARMM22", "with CHARMM36 lipids", "Slipids"],
)
def test_charmm36_is_known_by_its_parameters(types, scale, expected):
    assert is_charmm36(with_types(*types, scale=scale)) == expected


def scheme(system, kind, **options):
    nonbonded = with_scheme(system, system.box, ForceFieldOptions(**options), kind)[0].nonbonded
    modifier = "pme" if nonbonded.lj_pme else nonbonded.modifier.kind
    return nonbonded.cutoff, modifier, nonbonded.switch, bool(nonbonded.dispersion)


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        (Format.TOP, {}, (1.2, GROMACS, 1.0, False)),
        *(
            (kind, {}, (1.2, CHARMM, 1.0, False))
            for kind in (Format.PSF, Format.PRMTOP, Format.PDB)
        ),
        (Format.SYSTEM, {}, (0.9, "none", None, True)),
        (Format.PREPARED, {}, (0.9, "none", None, True)),
        (Format.PSF, {"cutoff": 1.4}, (1.4, CHARMM, 1.0, False)),
        (Format.PSF, {"cutoff": 0.9}, (0.9, "none", None, False)),
        (Format.PSF, {"switch": 1.0}, (1.2, "switch", 1.0, False)),
        (Format.PSF, {"lj_modifier": "switch"}, (1.2, "switch", 1.0, False)),
        (Format.PSF, {"lj_modifier": GROMACS, "switch": 0.8}, (1.2, GROMACS, 0.8, False)),
        (Format.PSF, {"lj_modifier": "force-switch", "cutoff": 1.0}, (1.0, CHARMM, 0.8, False)),
        (Format.TOP, {"lj_modifier": "pme"}, (1.2, "pme", None, False)),
        (Format.TOP, {"tail_correction": True}, (1.2, GROMACS, 1.0, True)),
        (
            Format.TOP,
            {"lj_modifier": "none", "cutoff": 0.9, "tail_correction": True},
            (0.9, "none", None, True),
        ),
    ],
)
def test_the_scheme_of_charmm36(kind, options, expected):
    assert scheme(with_types(WATER_O, POLAR_H, POLAR_H), kind, **options) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (0.9, "none", None, True)),
        ({"tail_correction": False}, (0.9, "none", None, False)),
        ({"lj_modifier": "force-switch"}, (0.9, GROMACS, 0.7, True)),
        ({"lj_modifier": "pme"}, (0.9, "pme", None, False)),
        ({"lj_modifier": "pme", "tail_correction": True}, (0.9, "pme", None, True)),
    ],
)
def test_the_scheme_of_another_force_field(options, expected):
    assert scheme(with_types(WATER_O, NO_WELL, NO_WELL), Format.TOP, **options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lj_modifier": "none", "switch": 0.7}, "takes no switching distance"),
        ({"lj_modifier": "pme", "switch": 0.7}, "LJ-PME takes no switch"),
        ({"switch": 0.9}, "below the cutoff of 0.9"),
        ({"epsilon_rf": 78}, "only to the electrostatics reaction-field"),
    ],
)
def test_options_that_do_not_go_together(options, message):
    with pytest.raises(ValueError, match=message):
        scheme(with_types(WATER_O, NO_WELL, NO_WELL), Format.TOP, **options)


def test_a_prepared_system_keeps_its_scheme(tmp_path):
    pdb, path = samples.save(tmp_path, "water.pdb", samples.pdb()), tmp_path / "water.mlxmd"
    options = {"lj_modifier": "pme", "electrostatics": "reaction-field", "epsilon_rf": np.inf}
    given = read_input(pdb, forcefield="tip3p.xml", epsilon_r=2, **options)
    write_prepared(path, given)
    for again in read_input(path), read_input(path, **options):
        assert describe(again.system.nonbonded) == {
            "cutoff": "0.9 nm",
            "Lennard-Jones": "LJ-PME, potential shift",
            "tail correction": "off",
            "Coulomb": "reaction field, epsilon-rf inf, epsilon-r 2",
        }
    for change in {"lj_modifier": "shift"}, {"tail_correction": True}, {"epsilon_r": 1}:
        with pytest.raises(ValueError, match="of a prepared system is fixed"):
            read_input(path, **change)


def test_a_system_xml_keeps_its_method(tmp_path):
    system, pdb = samples.openmm_system(), samples.save(tmp_path, "water.pdb", samples.pdb())
    (force,) = (f for f in system.getForces() if isinstance(f, openmm.NonbondedForce))
    force.setNonbondedMethod(force.LJPME)
    path = samples.save(tmp_path, "system.xml", openmm.XmlSerializer.serialize(system))
    assert read_input(path, pdb, cutoff=0.8).system.nonbonded.lj_pme
    assert not read_input(path, pdb, lj_modifier="shift").system.nonbonded.lj_pme


@pytest.mark.parametrize(
    ("name", "modifier"),
    [("ala3_charmm36", CHARMM), ("dppc_bilayer", GROMACS), ("trpzip_octahedron", "none")],
)
def test_real_files(name, modifier):
    folder = cases.FOLDER / name
    if not folder.exists():
        pytest.skip("needs the reference cases")
    case = json.loads((folder / "case.json").read_text())
    params = [folder / file for file in case.get("parameters") or ()]
    files = folder / case["topology"], folder / case["coordinates"]
    assert (
        read_input(*files, params=params, box=case["box"]).system.nonbonded.modifier.kind
        == modifier
    )


def test_a_mesh_that_is_given_as_in_gromacs():
    system = replace(with_types(WATER_O, NO_WELL, NO_WELL), box=[4.6, 2.4, 3.0])
    options = ForceFieldOptions(1.0, lj_pme=True, grid_spacing=0.1, grid=(0, 0, 31))
    nonbonded = with_scheme(system, system.box, options, Format.TOP)[0].nonbonded
    assert nonbonded.grid == nonbonded.lj_grid == (48, 24, 31)
    # The Gaussian widths that mdrun reports for its default tolerances.
    assert (1 / nonbonded.alpha, 1 / nonbonded.lj_alpha) == pytest.approx(
        (0.320163, 0.298423), rel=1e-5
    )

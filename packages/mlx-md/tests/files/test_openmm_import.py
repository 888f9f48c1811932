"""What the importer makes of OpenMM's nonbonded forces and settings, and what it refuses."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.special import erfc

import cases
from cases import app, openmm
from force_field_helpers import ALPHA, bare_system, bonded_reference, custom_bonds
from mlx_md.files.from_openmm import UnsupportedError, from_openmm
from mlx_md.system import COULOMB, MixedLennardJones, TabulatedLennardJones

ROOTED = "(a/r6)^2-b/r6; r6=r^6;a=acoef(type1, type2);b=bcoef(type1, type2)"
PLAIN = "acoef(type1, type2)/r^12 - bcoef(type1, type2)/r^6;"
GEOMETRIC = "A1*A2/r^12-C1*C2/r^6"
# Types 1 and 3 are the same, 4 has no size or depth, and 5 is never used.
SIGMA = np.array([0.32, 0.25, 0.36, 0.25, 0.0, 0.4])
EPSILON = np.array([0.6, 0.1, 0.3, 0.1, 0.0, 0.9])
TYPES = np.arange(125) % 5
LATTICE = 0.45 * np.indices((5, 5, 5)).reshape(3, -1).T
POSITIONS = LATTICE + np.random.default_rng(0).uniform(0, 0.15, LATTICE.shape)


def fluid(form=None, nbfix=False, switch=None, long_range=True, standard=False):
    """125 particles whose Lennard-Jones terms are in force 0, in a custom force 1, or in both."""
    system = bare_system(len(TYPES), edge=2.25)
    nonbonded = system.getForce(0)
    nonbonded.addException(0, 1, 0, 1, 0)
    nonbonded.setUseDispersionCorrection(long_range and not form)
    if standard or not form:
        for atom, kind in enumerate(TYPES[::-1] if form else TYPES):
            nonbonded.setParticleParameters(atom, 0, SIGMA[kind], EPSILON[kind])
    if form:
        sigma6 = (np.add.outer(SIGMA, SIGMA) / 2) ** 6
        c6 = 4 * np.sqrt(np.outer(EPSILON, EPSILON)) * sigma6
        c12 = c6 * sigma6
        if nbfix:
            c12[0, 2] = c12[2, 0] = 1.0001 * c12[0, 2]
        custom = openmm.CustomNonbondedForce(form)
        custom.setNonbondedMethod(custom.CutoffPeriodic)
        custom.setUseLongRangeCorrection(long_range)
        custom.addExclusion(1, 0)
        if form == GEOMETRIC:
            columns = {"C": np.sqrt(c6.diagonal())[TYPES], "A": np.sqrt(c12.diagonal())[TYPES]}
        else:
            columns = {"type": TYPES.astype(float)}
            for name, table in {"bcoef": c6, "acoef": c12**0.5 if form == ROOTED else c12}.items():
                custom.addTabulatedFunction(name, openmm.Discrete2DFunction(6, 6, table.ravel()))
        for name in columns:
            custom.addPerParticleParameter(name)
        for values in zip(*columns.values(), strict=True):
            custom.addParticle(values)
        system.addForce(custom)
    for force in system.getForces() if switch else []:
        force.setUseSwitchingFunction(True)
        force.setSwitchingDistance(switch)
    return system


def direct_energy(system, positions):
    """Lennard-Jones and screened Coulomb within the cutoff, in float64, for a rectangular box."""
    nonbonded, edges = system.nonbonded, system.box.diagonal()
    pairs = cKDTree(positions % edges, boxsize=edges).query_pairs(
        nonbonded.cutoff, output_type="ndarray"
    )
    keys = [system.atoms, 1]
    i, j = pairs[~np.isin(pairs @ keys, np.sort(nonbonded.exclusions) @ keys)].T
    d = positions[i] - positions[j]
    r = np.linalg.norm(d - edges * np.round(d / edges), axis=1)
    lj = nonbonded.lennard_jones
    if isinstance(lj, MixedLennardJones):
        x = ((lj.sigma[i] + lj.sigma[j]) / 2 / r) ** 6
        energy = 4 * np.sqrt(lj.epsilon[i] * lj.epsilon[j]) * (x * x - x)
    else:
        energy = lj.c12[lj.types[i], lj.types[j]] / r**12 - lj.c6[lj.types[i], lj.types[j]] / r**6
    if nonbonded.switch is not None:
        x = np.clip((r - nonbonded.switch) / (nonbonded.cutoff - nonbonded.switch), 0, 1)
        energy *= 1 - 10 * x**3 + 15 * x**4 - 6 * x**5
    energy += COULOMB * nonbonded.charges[i] * nonbonded.charges[j] * erfc(ALPHA * r) / r
    return energy.sum()


def openmm_energy(system, positions):
    energies = cases.reference(system, positions, ALPHA, (6, 6, 6))[0]
    return sum(energies.values()) - energies["reciprocal"]


@pytest.mark.parametrize("switch", [None, 0.7])
@pytest.mark.parametrize(
    ("options", "types"),
    [
        ({}, None),
        ({"form": ROOTED}, None),
        ({"form": PLAIN}, None),
        ({"form": ROOTED, "nbfix": True}, 4),
        ({"form": PLAIN, "nbfix": True}, 4),
        ({"form": GEOMETRIC}, 4),
        ({"form": PLAIN, "standard": True}, 4),
    ],
)
def test_lennard_jones_and_its_long_range_correction(options, types, switch):
    without, with_tail = (fluid(**options, switch=switch, long_range=on) for on in (False, True))
    system = from_openmm(with_tail)
    lj = system.nonbonded.lennard_jones
    assert isinstance(lj, TabulatedLennardJones if types else MixedLennardJones)
    assert not types or lj.c12.shape == (types, types)
    assert from_openmm(without).nonbonded.dispersion == 0
    expected = openmm_energy(without, POSITIONS)
    assert direct_energy(system, POSITIONS) == pytest.approx(expected, rel=1e-10)
    # For a custom force, OpenMM integrates numerically to this tolerance.
    tail = pytest.approx(
        openmm_energy(with_tail, POSITIONS) - expected, rel=1e-5 if options else 1e-9
    )
    assert system.nonbonded.dispersion / 2.25**3 == tail


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ala3_charmm36", {"switchDistance": 1.0 * openmm.unit.nanometer}),
        ("ionic_liquid", {}),
        ("peptide_ff14ipq", {}),
    ],
)
def test_tables_of_reference_cases(name, options):
    openmm_system, _, positions = cases.load_case(name, **options)
    system = from_openmm(openmm_system)
    bonded = bonded_reference(openmm_system, positions)[0]
    tail = system.nonbonded.dispersion / np.linalg.det(system.box)
    total = direct_energy(system, positions) + tail + sum(bonded.values())
    assert total == pytest.approx(openmm_energy(openmm_system, positions), rel=1e-7)


def test_settings_particles_and_molecules():
    source, topology, _ = cases.peptide(ewaldErrorTolerance=1e-4)
    source.setParticleMass(4, 0)
    system = from_openmm(source, topology)
    assert system.remove_center_of_mass_motion
    assert (system.nonbonded.cutoff, system.nonbonded.ewald_tolerance) == (0.9, 1e-4)
    assert (system.nonbonded.alpha, system.nonbonded.grid, system.nonbonded.switch) == (None,) * 3
    assert system.masses[[0, 4]].tolist() == [14.00672, 0]
    np.testing.assert_allclose(system.box, 2.6 * np.eye(3))
    assert len(system.constraint_pairs) == source.getNumConstraints()
    *pair, length = source.getConstraintParameters(7)
    assert (system.constraint_pairs[7].tolist(), system.constraint_lengths[7]) == (
        pair,
        length._value,
    )
    residues = system.topology.atom_residues
    np.testing.assert_array_equal(system.molecules, np.maximum(residues - 4, 0))
    assert from_openmm(source, system.topology).topology is system.topology
    with pytest.raises(ValueError, match="topology has"):
        from_openmm(bare_system(3), topology)


def test_explicit_pme_parameters():
    source = bare_system(2)
    source.getForce(0).setPMEParameters(3.5, 20, 24, 27)
    system = from_openmm(source)
    assert (system.nonbonded.alpha, system.nonbonded.grid) == (3.5, (20, 24, 27))
    assert not system.remove_center_of_mass_motion


def test_every_link_joins_a_molecule():
    source, bonds = bare_system(9), openmm.HarmonicBondForce()
    bonds.addBond(8, 1, 0.1, 1)
    source.addForce(bonds)
    source.addConstraint(0, 7, 0.1)
    source.getForce(0).addException(7, 3, 0, 1, 0)
    source.setParticleMass(2, 0)
    source.setVirtualSite(2, openmm.TwoParticleAverageSite(5, 6, 0.5, 0.5))
    assert from_openmm(source).molecules.tolist() == [0, 1, 2, 0, 3, 2, 2, 0, 1]


def test_a_bonded_force_without_terms_may_be_anything():
    source, periodic = bare_system(3), openmm.HarmonicBondForce()
    periodic.setUsesPeriodicBoundaryConditions(True)
    for force in (periodic, custom_bonds("r^4"), openmm.CMAPTorsionForce()):
        source.addForce(force)
    assert not any(map(len, from_openmm(source).tables.values()))


def adding(force, **calls):
    for method, arguments in calls.items():
        getattr(force, method)(*arguments)
    return lambda system: system.addForce(openmm.XmlSerializer.clone(force))


def changing(index, **calls):
    def change(system):
        for method, arguments in calls.items():
            getattr(system.getForce(index), method)(*arguments)

    return change


def with_sites(*sites):
    def change(system):
        for atom, site in enumerate(sites):
            system.setParticleMass(atom, 0)
            system.setVirtualSite(atom, site())

    return change


def lopsided(system):
    system.getForce(1).getTabulatedFunction(0).setFunctionParameters(6, 6, np.arange(36.0))


FOUR = (0, 1, 2, 3)
REFUSALS = {
    "MonteCarloBarostat.*remove it": adding(openmm.MonteCarloBarostat(1, 300)),
    "AndersenThermostat.*remove it": adding(openmm.AndersenThermostat(300, 1)),
    "DrudeForce": adding(openmm.DrudeForce()),
    "GayBerneForce 'rods'": adding(openmm.GayBerneForce(), setName=["rods"]),
    "periodicity above": adding(openmm.PeriodicTorsionForce(), addTorsion=(*FOUR, 1000, 0, 1)),
    "method NoCutoff": changing(0, setNonbondedMethod=[openmm.NonbondedForce.NoCutoff]),
    "weights that sum to 1.5": with_sites(lambda: openmm.TwoParticleAverageSite(5, 6, 1, 0.5)),
    "SymmetrySite": with_sites(lambda: openmm.SymmetrySite(5, *np.eye(3), [0, 0, 0], False)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_their_cause(message):
    system = fluid(PLAIN, standard=True)
    REFUSALS[message](system)
    with pytest.raises(UnsupportedError, match=message):
        from_openmm(system)


APART = {
    "alone": lambda system: system.removeForce(0),
    "beside LJ-PME": changing(0, setNonbondedMethod=[openmm.NonbondedForce.LJPME]),
    "another power": changing(1, setEnergyFunction=["acoef(type1, type2) / r^9"]),
    "another method": changing(1, setNonbondedMethod=[0]),
    "interaction groups": changing(1, addInteractionGroup=([0], [1, 2])),
    "a global parameter": changing(1, addGlobalParameter=("scale", 1)),
    "another cutoff": changing(1, setCutoffDistance=[1.1]),
    "other exclusions": changing(1, addExclusion=(9, 3)),
    "another switch": changing(1, setUseSwitchingFunction=[True], setSwitchingDistance=[0.8]),
    "a type that is not in the table": changing(1, setParticleParameters=(0, [6])),
    "not symmetric": lopsided,
}


@pytest.mark.parametrize("cause", APART)
def test_a_table_that_cannot_join_the_nonbonded_terms_is_a_force_of_its_own(cause):
    system = fluid(PLAIN, standard=True)
    assert from_openmm(system).forces == ()
    APART[cause](system)
    (force,) = from_openmm(system).forces
    assert type(force).__name__ == "CustomNonbondedForce"


def test_a_polarisable_force_field_is_refused():
    pdb = app.PDBFile(str(cases.DATA / "swm4ndp.pdb"))
    system = app.ForceField("swm4ndp.xml").createSystem(pdb.topology, nonbondedMethod=app.PME)
    with pytest.raises(UnsupportedError, match="DrudeForce"):
        from_openmm(system)


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("4 particles, but the system has 3", changing(0, addParticle=(0, 1, 0))),
        ("particle 3, but", adding(openmm.HarmonicBondForce(), addBond=(0, 3, 0.1, 1))),
        (r"charges\[1\] must be finite", changing(0, setParticleParameters=(1, np.nan, 1, 0))),
    ],
)
def test_faulty_systems(message, change):
    system = bare_system(3)
    change(system)
    with pytest.raises(ValueError, match=message):
        from_openmm(system)


def test_importing_the_importer_leaves_openmm_alone():
    code = "import sys, mlx_md.files.from_openmm; sys.exit('openmm' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

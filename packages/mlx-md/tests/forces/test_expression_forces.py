"""Expression forces, against OpenMM's Reference platform and differences of its energy."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import openmm
import pytest
from scipy.spatial.transform import Rotation

import cases
import mlx_md
from command_line import succeed
from force_field_helpers import chain, custom_bonds, custom_torsions
from mlx_md import _simt
from mlx_md.engine import engine
from mlx_md.files import Input
from mlx_md.files.from_openmm import translate
from mlx_md.files.prepared import read_prepared, write_prepared
from mlx_md.files.to_openmm import to_openmm
from mlx_md.forces.expression import checks
from random_forces import BOXES, KINDS, Reference, errors, gas, random_case, relative

LIMIT = 5e-5


def beyond_the_limit(found):
    return {(k, what): e for k, own in found.items() for what, e in own.items() if not e < LIMIT}


def simulation_of(system, positions, **options):
    return mlx_md.Simulation(system, mlx_md.Verlet(0.001), positions, seed=0, **options)


def small_gas(box="triclinic", atoms=12):
    return gas(np.random.default_rng(0), atoms, BOXES[box])


@pytest.mark.parametrize(("seed", "box"), [*enumerate(BOXES)])
def test_every_kind_in_plain_mlx(plain_route, seed, box):
    assert beyond_the_limit(errors(*random_case(seed, KINDS, box))) == {}


def test_the_kernels_of_the_self_check_against_openmm():
    system, positions = gas(np.random.default_rng(3), checks.ATOMS, checks.BOX)
    forces = [replace(make(), name=name) for name, make in checks.SAMPLES.items()]
    system = replace(system, forces=forces)
    assert simulation_of(system, positions).route == "kernels"
    assert beyond_the_limit(errors(system, positions)) == {}


def test_centroids_of_thousands_of_atoms():
    system, positions = small_gas(atoms=7000)
    force = mlx_md.CustomCentroidBondForce("distance(g1,g2)^2", [range(4500), range(4400, 7000)])
    assert beyond_the_limit(errors(replace(system, forces=[force]), positions)) == {}


def test_a_kernel_that_disagrees_is_replaced(monkeypatch):
    monkeypatch.setattr(checks, "route", lambda _: _simt.Route("x", lambda: {"it": (1.0, 0.0)}))
    system, positions = small_gas()
    with pytest.warns(_simt.KernelsUnavailable):
        simulation = simulation_of(replace(system, forces=[mlx_md.RGForce()]), positions)
    assert simulation.route == "plain"
    assert simulation.potential_energy() == pytest.approx(np.sqrt(positions.var(axis=0).sum()))


def springs(count=1, **options):
    """All have the same kernel."""
    own = {"parameters": {"k": 50.0, "r0": 0.2}, "periodic": True} | options
    return [
        mlx_md.CustomBondForce("k*s*(r-r0)^2", [k % 11, 11], {"s": 1}, name=f"spring{k}", **own)
        for k in range(count)
    ]


def test_thirty_forces_share_a_parameter_whose_change_compiles_nothing(monkeypatch):
    system, positions = small_gas()
    system = replace(system, forces=springs(30))
    simulation = simulation_of(system, positions)
    simulation.run(4)
    simulation.potential_energy()
    compiled, real = set(), _simt.Kernel._build
    monkeypatch.setattr(
        _simt.Kernel,
        "_build",
        lambda own, *rest: compiled.add(own.source.function) or real(own, *rest),
    )
    monkeypatch.setattr(simulation.engine.loop.stepper, "recompile", None)
    simulation.parameters["k"] = 20
    simulation.parameters["spring3.s[]"] = [4.0]
    simulation.run(4)
    forces = springs(30, parameters={"k": 20, "r0": 0.2})
    forces[3] = replace(forces[3], per_term={"s": 4})
    now = simulation.positions
    energy, expected = Reference(to_openmm(replace(system, forces=forces), now), now)()
    assert simulation.potential_energy() == pytest.approx(energy, rel=1e-5)
    assert relative(simulation.forces(), expected) < LIMIT
    assert compiled <= {"update"}  # of which a longer batch of steps may need another


def test_thirteen_forces_are_roles_of_one_launch(monkeypatch):
    system, positions = small_gas()
    size = mlx_md.CustomCVForce("9*a*b", {"a": mlx_md.RGForce(), "b": mlx_md.RGForce([1, 5])})
    system = replace(system, forces=[*springs(12), size])
    apart, merged = simulation_of(system, positions), simulation_of(system, positions)
    apart.run(3)
    roles, real = [], _simt.merge._launch
    monkeypatch.setattr(engine, "is_undecided", lambda field, _: not field.merges)
    monkeypatch.setattr(_simt.merge, "_launch", lambda each: roles.append(len(each)) or real(each))
    merged.run(3)
    assert max(roles) == len(merged.engine.field.forces)
    assert relative(merged.velocities, apart.velocities) < 1e-5


def test_a_step_may_change_a_parameter_and_replicas_may_differ_in_one():
    def pulled(state):
        state = state.with_parameters(r0=state.parameters["r0"] + 0.1)
        return mlx_md.drift(mlx_md.kick(state))

    system, positions = small_gas()

    def replica(k):
        forces = springs(parameters={"k": k, "r0": 0.2})
        return mlx_md.Simulation(
            system, mlx_md.Integrator(pulled, 0.002), positions, custom_forces=forces
        )

    stacked = [replica(50), replica(300)]
    mlx_md.Ensemble(stacked).run(6)
    for simulation, k in zip(stacked, (50, 300), strict=True):
        stated = to_openmm(replace(system, forces=springs(parameters={"k": k, "r0": 0})), positions)
        context = Reference(stated, positions).context
        context.getIntegrator().setStepSize(0.002)
        for step in range(6):
            context.setParameter("r0", 0.3 + 0.1 * step)
            context.getIntegrator().step(1)
        expected = context.getState(positions=True).getPositions(asNumpy=True)._value
        assert relative(simulation.positions - positions, expected - positions) < 1e-3


def test_tables_and_variables_can_be_read_and_replaced(plain_route):
    system, positions = small_gas("none")
    variables = {"d": mlx_md.CustomBondForce("s*r", [0, 1], {"s": 2}), "size": mlx_md.RGForce()}
    table = mlx_md.TabulatedFunction([0, 0], (0, 1))
    bias = mlx_md.CustomCVForce("f(d)+size", variables, functions={"f": table}, name="bias")
    simulation = simulation_of(system, positions, custom_forces=[bias])
    r, size = np.linalg.norm(positions[0] - positions[1]), np.sqrt(positions.var(axis=0).sum())
    assert simulation.collective_variables("bias") == pytest.approx({"d": 2 * r, "size": size})
    simulation.parameters["f()"] = mlx_md.TabulatedFunction([0, 30], (0, 10)).coefficients
    simulation.parameters["d.s[]"] = [5]
    assert simulation.potential_energy() == pytest.approx(15 * r + size, rel=1e-5)


def test_more_variables_than_a_kernel_has_buffers():
    system, positions = small_gas("none", 36)
    variables = {f"v{k}": mlx_md.RGForce([k, k + 1, 35]) for k in range(32)}
    force = mlx_md.CustomCVForce("+".join(f"{k}*v{k}^2" for k in range(32)), variables)
    assert beyond_the_limit(errors(replace(system, forces=[force]), positions, False)) == {}


def test_a_nonbonded_force_as_a_variable(plain_route):
    source, _, positions = cases.water_box(2.0, "tip3p")
    inner = copy.deepcopy(next(f for f in source.getForces() if f.getName() == "NonbondedForce"))
    inner.setPMEParameters(3.2, 20, 20, 20)
    inner.setExceptionParameters(0, *inner.getExceptionParameters(0)[:2], 0.3, 0.05, 1)
    inner.addGlobalParameter("q", 0.5)
    inner.addParticleParameterOffset("q", 3, 0.4, 0, 0)
    while source.getNumForces():
        source.removeForce(0)
    bias = openmm.CustomCVForce("(e/100+100)^2")
    bias.addCollectiveVariable("e", inner)
    source.addForce(bias)
    reference = Reference(source, positions)
    simulation = simulation_of(mlx_md.from_openmm(source), positions)
    (value,) = bias.getCollectiveVariableValues(reference.context)
    # The self energy and the correction for exclusions are some 5e4 kJ/mol, and nearly cancel.
    assert simulation.collective_variables("CustomCVForce")["e"] == pytest.approx(value, abs=0.05)
    assert relative(simulation.forces(), reference()[1]) < LIMIT
    assert simulation.energy_derivative("q") == pytest.approx(reference.slope(None, "q"), rel=1e-3)


@pytest.mark.parametrize("groups", [False, True], ids=["all pairs", "interaction groups"])
def test_a_coordination_number_beside_another_pair_list(groups):
    source, _, positions = cases.water_box(2.0, "tip3p")
    system, atoms = mlx_md.from_openmm(source), source.getNumParticles()
    count = openmm.CustomNonbondedForce("w1*w2*(1-r/0.6)^2*s")
    count.addPerParticleParameter("w")
    count.addGlobalParameter("s", 0.7)
    for atom in range(atoms):
        count.addParticle([atom % 3 == 0])
    if groups:
        count.addInteractionGroup([0, 3], range(6, atoms))
    count.setNonbondedMethod(count.CutoffPeriodic)
    count.setCutoffDistance(0.6)
    bias = openmm.CustomCVForce("n^2")
    bias.addCollectiveVariable("n", count)
    while source.getNumForces():
        source.removeForce(0)
    source.addForce(bias)
    simulation = simulation_of(system, positions, custom_forces=mlx_md.from_openmm(source).forces)
    simulation.set_velocities_to_temperature(300)
    simulation.run(40)
    reference = Reference(source, simulation.positions)
    found = simulation.engine.measured().state.forces("CustomCVForce")
    assert relative(np.array(found), reference()[1]) < LIMIT
    assert simulation.energy_derivative("s") == pytest.approx(reference.slope(None, "s"), rel=1e-4)


def test_images_do_not_depend_on_how_the_box_is_turned(plain_route):
    system, positions = random_case(4, ["torsion"], "triclinic")
    forces = [replace(system.forces[0], periodic=True)]
    rotation = Rotation.from_rotvec([1, 2, 0.5]).as_matrix()
    turned = replace(system, box=system.box @ rotation, forces=forces)
    expected = Reference(to_openmm(replace(system, forces=forces), positions), positions)()[1]
    assert (
        relative(simulation_of(turned, positions @ rotation).forces(), expected @ rotation) < LIMIT
    )


def test_a_states_parameters_and_images_reach_the_next_stage(plain_route, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    system, positions = small_gas()
    trap = mlx_md.CustomExternalForce("k*x^2", range(12), parameters={"k": 1})
    stated = to_openmm(
        replace(system, forces=[trap, *springs(parameters={"k": 1, "r0": 1})]), positions
    )
    reference = Reference(stated, positions)
    reference.context.setParameter("k", 3)
    state = reference.context.getState(positions=True, parameters=True)
    for name, content in ("system.xml", stated), ("state.xml", state):
        (tmp_path / name).write_text(openmm.XmlSerializer.serialize(content))
    succeed("run system.xml state.xml --steps 1 --timestep-fs 0.01 --out first")
    start = mlx_md.read_input("first")
    energy = simulation_of(start.system, start.positions).potential_energy()
    assert energy == pytest.approx(reference()[0], rel=1e-4)


def test_prepared_systems_checkpoints_and_copies_keep_them(plain_route, tmp_path):
    system, positions = random_case(5, KINDS, "triclinic")
    write_prepared(tmp_path / "system", Input(system, positions))
    first = simulation_of(system, positions)
    first.parameters.update({"g": 0.1, "bond.k[]": np.arange(37) / 37})
    first.save_checkpoint(tmp_path / "checkpoint")
    stored = read_prepared(tmp_path / "system").system
    second = simulation_of(pickle.loads(pickle.dumps(copy.deepcopy(stored))), positions)
    second.load_checkpoint(tmp_path / "checkpoint")
    assert second.energy_terms() == pytest.approx(first.energy_terms(), rel=1e-5)
    other = replace(system.forces[0], expression="r")
    changed = simulation_of(replace(system, forces=[other, *system.forces[1:]]), positions)
    with pytest.raises(ValueError, match="another choice of bond"):
        changed.load_checkpoint(tmp_path / "checkpoint")


def test_selections_and_virtual_sites_in_water(plain_route):
    source, topology, positions = cases.water_box(2.0, "tip4pew")
    system = mlx_md.from_openmm(source, topology)
    forces = [
        mlx_md.CustomExternalForce("1e3*(z-z0)^2", "name M", {"z0": positions[:, 2] + 0.1}),
        mlx_md.CustomAngleForce("1e3*theta", ["resid 1 and name M", 5, "resid 9 and name O"]),
        mlx_md.CustomCentroidBondForce("1e4*distance(g1,g2)", ["resid 1 to 4", "resid 7"]),
    ]
    free, held = (simulation_of(system, positions, custom_forces=own) for own in ([], forces))
    stated = to_openmm(replace(system, nonbonded=None, forces=forces), positions)
    expected = Reference(stated, positions)()[1] * (system.masses > 0)[:, None]
    assert relative(held.forces() - free.forces(), expected) < LIMIT


def test_the_pressure_is_the_slope_of_the_energy_as_molecules_scale(plain_route):
    system, positions = random_case(
        7, ["torsion", "external", "centroids", "variables"], "triclinic"
    )
    reference = Reference(to_openmm(system, positions), positions)
    masses = system.masses.reshape(-1, 3, 1)
    centers = ((masses * positions.reshape(-1, 3, 3)).sum(1) / masses.sum(1)).repeat(3, axis=0)
    energies = []
    for strain in 1e-7, -1e-7:
        reference.context.setPeriodicBoxVectors(*system.box * (1 + strain))
        reference.context.setPositions(positions + strain * centers)
        energies.append(reference()[0])
    expected = (energies[1] - energies[0]) / 6e-7 / np.linalg.det(system.box) / 0.0602214076
    assert simulation_of(system, positions).pressure() == pytest.approx(expected, rel=1e-4)


def test_atoms_at_their_targets_and_forces_without_terms(plain_route):
    system, positions = small_gas()
    targets = dict(zip("abc", np.round(positions, 0).T, strict=True))
    forces = [
        mlx_md.CustomExternalForce("periodicdistance(x,y,z,a,b,c)", range(12), targets),
        mlx_md.CustomTorsionForce("k/theta", [], parameters={"k": 1}),
        mlx_md.RMSDForce(np.zeros((12, 3)), [3]),
    ]
    simulation = simulation_of(
        replace(system, box=4 * np.eye(3), forces=forces), np.round(positions, 0)
    )
    assert simulation.potential_energy() == simulation.energy_derivative("k") == 0
    assert not simulation.forces().any()


def chain_with(*forces):
    source = openmm.System()
    for _ in range(8):
        source.addParticle(12)
    for force in forces:
        source.addForce(force)
    return source, chain(8)


def fixed_bonded_forces():
    bonds, angles = openmm.HarmonicBondForce(), openmm.HarmonicAngleForce()
    torsions, rb, cmap = (
        openmm.PeriodicTorsionForce(),
        openmm.RBTorsionForce(),
        openmm.CMAPTorsionForce(),
    )
    for size in 4, 7:
        cmap.addMap(size, np.random.default_rng(size).normal(size=size**2))
    for k in range(3):
        bonds.addBond(k, k + 2, 0.1, 30)
        angles.addAngle(k, k + 1, k + 3, 1, 2)
        torsions.addTorsion(*range(k, k + 4), k + 1, 0.4, 1)
        rb.addTorsion(*range(k, k + 4), 1, 2, -1, 0.5, 3, -2)
        cmap.addTorsion(k % 2, *range(k, k + 4), *range(k + 1, k + 5))
    return bonds, angles, torsions, rb, cmap


def test_fixed_forms_as_variables_or_apart(plain_route):
    bias = openmm.CustomCVForce("a*b+c*d+e*a")
    for name, force in zip("abcde", fixed_bonded_forces(), strict=True):
        bias.addCollectiveVariable(name, force)
    bias.setName("bonds")
    source, positions = chain_with(bias, *fixed_bonded_forces())
    reference = Reference(source, positions)
    system, names = translate(source, apart={2, 5})
    assert names == ("bonds 2", "", "HarmonicAngleForce", "", "", "CMAPTorsionForce")
    simulation = simulation_of(system, positions)
    assert relative(simulation.forces(), reference()[1]) < LIMIT
    assert simulation.energy_terms()["bonds 2"] == pytest.approx(reference("bonds")[0], rel=1e-5)


@pytest.mark.parametrize(
    ("text", "table"),
    [
        ("b*u*(u-2); u=(a/r)^6", "pairs_14"),
        ("b/(r*r)^3", "pairs_14"),
        ("b/r^6 + a/r^4", None),
        ("step(5-r)*b/r^6", None),
        ("(a-theta)*(a-theta)*b/3", "impropers"),
        ("b*d^2; d=t-2*pi*floor(t/(2*pi)+.5); t=theta-a; pi=3.141592653589793", "impropers"),
        ("b*min(d,2*3.14-d)^2; d=abs(theta-a)", None),
        ("b*max(0, abs(theta-a)-.01)^2", None),
    ],
)
def test_fixed_forms_are_recognised_by_what_they_compute(plain_route, text, table):
    if "theta" in text:
        force = custom_torsions(text, "b", "a")
        for k in range(5):
            force.addTorsion(*range(k, k + 4), [k, 3 - k * 1.4])
    else:
        force = custom_bonds(text, "b", "a")
        force.addBond(0, 4, [2, 0.3])
    source, positions = chain_with(force)
    system = mlx_md.from_openmm(source)
    assert [name for name, own in system.tables.items() if len(own)] == [table] * bool(table)
    assert (
        relative(simulation_of(system, positions).forces(), Reference(source, positions)()[1])
        < LIMIT
    )


def test_every_cause_of_refusal_is_in_one_message():
    source, _ = chain_with(
        openmm.DrudeForce(), openmm.AmoebaMultipoleForce(), openmm.GayBerneForce()
    )
    with pytest.raises(mlx_md.UnsupportedError, match=r"(?s)Drude.*polariz.*Amoeba.*GayBerne"):
        mlx_md.from_openmm(source)


BAD = {
    "unknown variable 'theta'": lambda: mlx_md.CustomBondForce("theta", [0, 1]),
    r"shape \(terms, 2\)": lambda: mlx_md.CustomBondForce("r", [0, 1, 2]),
    "integer indices": lambda: mlx_md.CustomBondForce("r", [0, 1.5]),
    "particle 12, but": lambda: mlx_md.CustomBondForce("r", [0, 12]),
    "2 values, not 1": lambda: mlx_md.CustomBondForce("k*r", [0, 1], {"k": [1, 2]}),
    "two meanings": lambda: mlx_md.CustomBondForce("k*r", [0, 1], {"k": 1}, parameters={"k": 1}),
    "finite": lambda: mlx_md.CustomBondForce("k*r", [0, 1], {"k": np.nan}),
    "carry a unit": lambda: mlx_md.CustomBondForce("r", [0, 1], {"k": 1 * openmm.unit.angstrom}),
    "there is no box": lambda: mlx_md.CustomBondForce("r", [0, 1], periodic=True),
    "needs a system with a topology": lambda: mlx_md.CustomExternalForce("x", "protein"),
    "'p1' is no number": lambda: mlx_md.CustomCompoundBondForce("2*p1", [0, 1]),
    "takes names among p1, p2": lambda: mlx_md.CustomCompoundBondForce("distance(p1,x2)", [0, 1]),
    "sum to zero": lambda: mlx_md.CustomCentroidBondForce("x1", [[0, 1]], weights=[[1, -1]]),
    "indices of its 1 groups": lambda: mlx_md.CustomCentroidBondForce("x1", [[0, 1]], [[1]]),
    "none twice": lambda: mlx_md.RGForce([1, 1]),
    "same values at both ends": lambda: mlx_md.TabulatedFunction([0, 1, 2], (0, 1), True),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_its_cause(plain_route, message):
    with pytest.raises(ValueError, match=message):
        simulation_of(*small_gas("none"), custom_forces=[BAD[message]()])

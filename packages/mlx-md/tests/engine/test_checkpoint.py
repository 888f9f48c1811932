"""A checkpoint holds all state."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_md
from mlx_md.dynamics import integrators
from mlx_md.engine import costs
from mlx_md.engine.checks import report
from simulations import on_cpu, peptide, same_state, start, water


def busy(integrator, seed=1):
    simulation = start(
        peptide(),
        integrator,
        seed,
        barostat=mlx_md.MonteCarloBarostat(every=7),
        restraints=mlx_md.Restraints("backbone"),
    )
    simulation.ramp_temperature(350, 150)
    return simulation


@on_cpu
@pytest.mark.parametrize("two_level", [False, True])
@pytest.mark.parametrize("step", [integrators.langevin_middle, "V R O R V"])
def test_resuming_equals_an_unbroken_run(tmp_path, monkeypatch, step, two_level):
    if two_level:
        monkeypatch.setitem(costs.COSTS, "host", costs.Costs(0.01, 100, 0, 0, 0))
    integrator = mlx_md.Integrator(step, 0.002, 300)
    unbroken = busy(integrator)
    unbroken.run(200)
    assert bool(unbroken.statistics()["prunes"]) or not two_level

    simulation = busy(integrator)
    for steps in 0, 16, 71, 3, 110:
        simulation.run(steps)
        simulation.potential_energy()
        simulation.save_checkpoint(tmp_path / "run.chk", {"after": steps})
        system, positions, velocities = peptide()
        simulation = start(
            (system, positions + 0.3, 0 * velocities),
            integrator,
            None,
            barostat=simulation.barostat,
            restraints=mlx_md.Restraints("backbone", 1),
        )
        assert simulation.load_checkpoint(tmp_path / "run.chk") == {"after": steps}
    assert same_state(simulation, unbroken)
    assert (simulation.time, simulation.target_temperature) == (unbroken.time, 350)
    assert sorted(p.name for p in tmp_path.iterdir()) == ["run.chk", "run.chk.previous"]


def test_a_checkpoint_moves_between_devices_and_routes(tmp_path, monkeypatch):
    first = start(water())
    first.run(21)
    first.save_checkpoint(tmp_path / "run.chk")
    first.run(5)
    monkeypatch.setattr(report, "use_kernels", lambda: False)
    with mx.stream(mx.cpu):
        second = start(water(), seed=None)
        second.load_checkpoint(tmp_path / "run.chk")
        second.run(5)
        assert second.route == "plain"
        np.testing.assert_allclose(second.positions, first.positions, atol=2e-5)


def test_a_new_seed_branches_the_run(tmp_path):
    start(water()).save_checkpoint(tmp_path / "run.chk")
    ends = []
    for seed in None, 1, 2:
        simulation = start(water(), seed=seed)
        simulation.load_checkpoint(tmp_path / "run.chk")
        simulation.run(5)
        ends.append(simulation.velocities)
    assert np.abs(ends[0] - ends[1]).max() < 1e-3
    assert np.abs(ends[0] - ends[2]).max() > 0.1


@pytest.mark.parametrize(
    ("other", "named"),
    [
        (lambda: start(peptide()), "system"),
        (lambda: start(water(), mlx_md.Langevin(0.001, 300)), "time step"),
        (lambda: start(water(), barostat=mlx_md.MonteCarloBarostat()), "barostat"),
        (lambda: start(water(), restraints=mlx_md.Restraints([0])), "restraints"),
    ],
)
def test_another_simulation_is_refused(tmp_path, other, named):
    start(water()).save_checkpoint(tmp_path / "run.chk")
    with pytest.raises(ValueError, match=f"another.* {named}"):
        other().load_checkpoint(tmp_path / "run.chk")


def test_other_restrained_atoms_are_refused(tmp_path):
    start(water(), restraints=mlx_md.Restraints([0, 3])).save_checkpoint(tmp_path / "run.chk")
    with pytest.raises(ValueError, match=r"another choice of restraints.* atom 3"):
        start(water(), restraints=mlx_md.Restraints([0, 6])).load_checkpoint(tmp_path / "run.chk")


def test_only_a_thermostat_hands_its_settings_to_a_thermostat(tmp_path):
    path, cold = tmp_path / "run.chk", mlx_md.Langevin(0.002, 0, 7)
    for saved, expected in (mlx_md.Verlet(0.002), (300, 5)), (cold, (0, 7)):
        start(water(), saved, step=50).save_checkpoint(path)
        simulation = start(water(), mlx_md.Langevin(0.002, 300, 5))
        simulation.load_checkpoint(path)
        assert (simulation.target_temperature, simulation.friction) == expected
    start(water()).save_checkpoint(path)
    simulation = start(water(), mlx_md.Verlet(0.002))
    simulation.load_checkpoint(path)
    assert (simulation.target_temperature, simulation.integrator.temperature) == (0, None)


def biased(**parameters):
    def energy(x, box, center, hills, settings):
        return ((x[0] - center) ** 2).sum() + settings["scale"](sum(h.sum() for h in hills))

    return mlx_md.CustomForce(energy, "bias", parameters=parameters)


def test_the_parameters_of_custom_forces_are_restored(tmp_path):
    path, scale = tmp_path / "run.chk", lambda energy: 2 * energy
    hills = [mx.ones(3, mx.bfloat16), mx.array([True]), np.arange(2.0)]
    settings = {"scale": scale, "wall": float("inf"), 3: ("text", None, 2)}
    saved = start(
        water(), custom_forces=[biased(center=mx.ones(3), hills=hills, settings=settings)]
    )
    saved.save_checkpoint(path)

    force = biased(center=mx.zeros(3), hills=[mx.zeros(1)], settings={"scale": scale})
    extra = mlx_md.CustomForce(lambda x, box, k: k * x[0, 0], parameters={"k": 3.0})
    simulation = start(water(), custom_forces=[force, extra])
    simulation.load_checkpoint(path)
    assert simulation.energy_terms()["bias"] == pytest.approx(saved.energy_terms()["bias"])
    assert [h.dtype for h in force.parameters["hills"]] == [h.dtype for h in hills]
    assert (force.parameters["settings"], extra.parameters) == (settings, {"k": 3.0})

    renamed = mlx_md.CustomForce(lambda x, box, k: k * x[0, 0], "bias", parameters={"k": 3.0})
    for forces, message in ([], "lacks"), ([renamed], "other parameters"):
        simulation = start(water(), custom_forces=forces, step=5)
        with pytest.raises(ValueError, match=message):
            simulation.load_checkpoint(path)
        assert simulation.step == 5


def test_a_folder_is_not_taken_for_the_last_checkpoint(tmp_path):
    with pytest.raises(ValueError, match="is a folder"):
        start(water()).save_checkpoint(tmp_path)
    assert tmp_path.is_dir()


def test_damage_is_refused(tmp_path):
    simulation, path = start(water()), tmp_path / "run.chk"
    simulation.save_checkpoint(path)
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"run\.chk.*damaged"):
        simulation.load_checkpoint(path)

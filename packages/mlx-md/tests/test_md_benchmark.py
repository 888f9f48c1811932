"""The run loop. Time it with `pytest --benchmark-enable -k benchmark`."""

import simulations


def test_benchmark_a_hundred_steps(benchmark):
    simulation = simulations.start(simulations.water())
    simulation.run(100)
    benchmark(simulation.run, 100)
    assert simulation.step >= 200
    assert simulation.route == "kernels"
    assert simulations.constraint_error(simulation) < 2e-5

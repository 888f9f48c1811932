"""Seeded random OpenMM systems with forces over pairs, and our errors beside its Reference."""

import numpy as np
import openmm

import mlx_md
from mlx_md.files.to_openmm.expressions import stated_function
from random_expressions import random_expression, random_table

METHODS = ("NoCutoff", "CutoffNonPeriodic", "CutoffPeriodic")
CUTOFF = 0.7
# Over three cutoffs wide, as the Reference platform loses pairs in a narrower skewed box.
BOX = np.array([[2.6, 0, 0], [0.5, 2.5, 0], [-0.6, 0.4, 2.4]])
LIMIT = 5e-5


def fluid(rng, side=6):
    """Atoms that keep their distance, in any order, and some of them outside the box."""
    cells = rng.permutation(np.indices((side,) * 3).reshape(3, -1).T)[: side**3 - rng.integers(9)]
    positions = ((cells + rng.uniform(0.2, 0.8, cells.shape)) / side - 0.2) @ BOX
    system = openmm.System()
    system.setDefaultPeriodicBoxVectors(*BOX.tolist())
    for _ in positions:
        system.addParticle(20)
    return system, positions


def near_pairs(rng, positions):
    i, j = np.nonzero(np.triu(np.linalg.norm(positions[:, None] - positions, axis=2) < 0.45, 1))
    return np.c_[i, j][rng.random(len(i)) < 0.3].tolist()


def filled(force, rng, positions, method, exclusions=None):
    """With the values a, b and type, the parameters g and h, and the functions f and pick."""
    for name in "a", "b", "type":
        force.addPerParticleParameter(name)
    kinds = np.c_[rng.uniform(0.2, 1, (6, 2)), rng.integers(4, size=6)]
    for row in kinds[rng.integers(6, size=len(positions))].tolist():
        force.addParticle(row)
    for name, value in ("g", 0.7), ("h", 0.4):
        force.addGlobalParameter(name, value)
    force.addTabulatedFunction("f", stated_function(random_table(rng, 1, "natural")))
    force.addTabulatedFunction("pick", stated_function(random_table(rng, 2, "discrete")))
    for pair in near_pairs(rng, positions) if exclusions is None else exclusions:
        force.addExclusion(*pair)
    force.setNonbondedMethod(getattr(force, method))
    force.setCutoffDistance(CUTOFF)
    return force


def with_leaves(rng, leaves, outer="{}"):
    names = [f"leaf{k}" for k in range(len(leaves))]
    first, rest = random_expression(rng, names).split(";", 1)
    return "; ".join([outer.format(first), rest, *map("{}={}".format, names, leaves)])


def custom_nonbonded(rng, positions, method, groups=0, tail=False, switch=False, exclusions=None):
    """It is not symmetric where OpenMM says which atom is the first."""
    leaves = ["r", "a1*a2*g", "(c1+c2)/r", "f(r)*h", "pick(type1,type2)+pick(type2,type1)"]
    if (groups or method == "NoCutoff") and not tail and rng.random() < 0.5:
        leaves.append("b1-2*a2")
    force = openmm.CustomNonbondedForce(with_leaves(rng, leaves, "({})/(h+r^2)^3"))
    filled(force, rng, positions, method, exclusions).addComputedValue("c", "sqrt(a*b+g)/9")
    for _ in range(groups):
        sizes = rng.integers(1, len(positions), 2)
        force.addInteractionGroup(*(rng.permutation(len(positions))[:n].tolist() for n in sizes))
    force.setUseSwitchingFunction(switch)
    force.setSwitchingDistance(0.5)
    force.setUseLongRangeCorrection(tail)
    if tail:  # the spline's end would be a step beyond the cutoff
        force.setEnergyFunction(force.getEnergyFunction().replace("f(r)", "f(1/(1+r))"))
    return force


def custom_gb(rng, positions, method, place=False, exclusions=None):
    force = filled(openmm.CustomGBForce(), rng, positions, method, exclusions)
    over = [force.ParticlePair, force.ParticlePairNoExclusions]
    summed = with_leaves(rng, ["r", "a1*g", "b2/r", "pick(type1,type2)"], "({})*exp(-4*r)/20")
    force.addComputedValue("I", summed, rng.choice(over))
    force.addComputedValue("B", with_leaves(rng, ["I*a", "h", *["x*y"] * place], "({})/9"), 0)
    force.addComputedValue("C", "sin(B+I*g)*b", force.SingleParticle)
    force.addEnergyTerm(with_leaves(rng, ["B", "C*h", *["z"] * place]), force.SingleParticle)
    pair = with_leaves(rng, ["r", "B1*B2", "f(r)*g*(C1+C2)"], "({})*exp(-2*r)")
    force.addEnergyTerm(pair, rng.choice(over))
    force.addEnergyTerm("(I1*a2+I2*a1)*exp(-3*r)", rng.choice(over))
    return force


def gbsa_obc(rng, positions, method):
    """Some atoms are wholly within their neighbours."""
    force = openmm.GBSAOBCForce()
    for _ in positions:
        radius = 0.45 if rng.random() < 0.05 else rng.uniform(0.1, 0.2)
        force.addParticle(rng.normal() / 2, radius, rng.uniform(0.7, 0.95))
    force.setNonbondedMethod(getattr(force, method))
    force.setCutoffDistance(CUTOFF)
    force.setSoluteDielectric(rng.uniform(1, 2))
    force.setSurfaceAreaEnergy(rng.uniform(0, 5))
    return force


def nonbonded(rng, positions, method, exclusions):
    force = openmm.NonbondedForce()
    for _ in positions:
        force.addParticle(rng.normal() / 10, 0.15, 0.3)
    for pair in exclusions:
        force.addException(*pair, 0, 1, 0)
    force.setNonbondedMethod(getattr(force, method))
    force.setCutoffDistance(rng.choice([CUTOFF, 0.75]))
    return force


def random_system(seed, sides=(3, 4, 7)):
    rng = np.random.default_rng(seed)
    system, positions = fluid(rng, rng.choice(sides))
    method, exclusions = rng.choice(METHODS), near_pairs(rng, positions)
    if rng.random() < 0.4:
        system.addForce(nonbonded(rng, positions, method, exclusions))
    exclusions = exclusions if rng.random() < 0.7 else None
    if seed % 5 < 3:
        groups, (tail, switch) = rng.choice([0, 1, 5]), (rng.random(2) < 0.5).tolist()
        force = custom_nonbonded(rng, positions, method, groups, tail, switch, exclusions)
    elif seed % 10 == 9:
        force = gbsa_obc(rng, positions, method)
    else:
        force = custom_gb(rng, positions, method, rng.random() < 0.3, exclusions)
    system.addForce(force)
    return system, positions


def reference_context(system, positions):
    platform = openmm.Platform.getPlatformByName("Reference")
    context = openmm.Context(system, openmm.VerletIntegrator(0.001), platform)
    context.setPositions(positions)
    return context


def simulation_of(system, positions):
    return mlx_md.Simulation(mlx_md.from_openmm(system), mlx_md.Verlet(0.001), positions, seed=0)


def errors(simulation, context, parameters=()):
    """Of the forces, the energy, and its derivatives, which are beside float64 differences.

    Sums may cancel, so their errors are relative to no less than the forces' norm times 1 nm.
    """

    def energy(name, value):
        context.setParameter(name, value)
        return context.getState(energy=True).getPotentialEnergy()._value

    state = context.getState(energy=True, forces=True)
    forces = state.getForces(asNumpy=True)._value
    size = np.linalg.norm(forces) or 1.0
    both = {"energy": (sum(simulation.energy_terms().values()), state.getPotentialEnergy()._value)}
    # OpenMM integrates a tail correction in float32.
    tails = (
        getattr(f, "getUseLongRangeCorrection", bool)() for f in context.getSystem().getForces()
    )
    step = 5e-3 if any(tails) else 1e-5
    for name in parameters:
        value = context.getParameter(name)
        ends = [energy(name, value + k * step) for k in (-2, -1, 1, 2, 0)]
        both[name] = simulation.energy_derivative(name), np.dot(ends, [1, -8, 8, -1, 0]) / 12 / step
    found = {name: abs(a - b) / max(abs(b), size) for name, (a, b) in both.items()}
    return found | {"forces": np.linalg.norm(simulation.forces() - forces) / size}


def errors_of_seed(seed):
    system, positions = random_system(seed)
    context = reference_context(system, positions)
    return errors(simulation_of(system, positions), context, list(context.getParameters()))

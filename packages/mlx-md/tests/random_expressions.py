"""Seeded random expressions that are finite everywhere, and OpenMM's values of them."""

import numpy as np
import openmm

from mlx_md.expressions import TabulatedFunction
from mlx_md.files.to_openmm.expressions import stated_function

SMOOTH = [
    *("{a}+{b}", "{a}-{b}", "({a})*({b})", "-({a})*{n}", "({a})/(1+({b})^2)", "-sin({a})^2"),
    *("sqrt(1+square({a}))", "exp(-({a})^2)", "log(2+cos({a}))", "cube(sin({a}))", "atan({a})"),
    *("tan(sin({a}))", "sec(sin({a}))", "csc(1.5+sin({a})/2)", "cot(1.5+sin({a})/2)"),
    *("asin(.8*sin({a}))", "acos(8e-1*cos({a}))", "atan2({a}, 2+sin({b}))", "tanh({a})"),
    *("sinh(2*sin({a}))", "cosh(2*cos({a}))", "erf({a})", "erfc({a})", "recip(2+sin({a}))"),
    *("(2+sin({a}))^cos({b})", "(1.5+cos({a}))^-3", "(2+sin({a}))^1.5", "2^-sin({a})^2"),
]
CORNERS = [
    *("abs({a})", "min({a}, {b})", "max({a}, {n})", "step({a}-{n})*({b})", "delta(floor({a}))"),
    *("select(step({a}-{n}), {b}, sqrt({n}-({a})+.1))", "ceil({a})*sin({b})"),
]


def random_expression(rng, leaves, forms=SMOOTH, definitions=4):
    """Each definition uses two of the later ones, or of the leaves."""
    names, lines = list(leaves), []
    for k in range(definitions):
        a, b = names[-1] if k else rng.choice(names), rng.choice(names)
        lines.append(
            f"v{k} = " + rng.choice(forms).format(a=a, b=b, n=round(rng.uniform(0.2, 1), 3))
        )
        names.append(f"v{k}")
    total = "+".join(f"{rng.uniform(0.5, 2):.2f}*sin({leaf})" for leaf in leaves)
    return "; ".join([f"{names[-1]}*(3+{total})", *lines[::-1]])


def random_table(rng, axes, kind):
    """It is "discrete", with indices up to 3 at least, or a "natural" or "periodic" spline."""
    values = rng.normal(size=(5, 4, 6)[:axes])
    if kind == "discrete":
        return TabulatedFunction(values)
    if kind == "periodic":
        values = np.pad(values, [(0, 1)] * axes, "wrap")
    return TabulatedFunction(values, [(-1, 1.5), (-2, 1), (-1.5, 2)][:axes], kind == "periodic")


def in_openmm(text, points, tables={}):  # noqa: B006
    """(points, 4): the value and the gradient of an expression in x, y and z."""
    force = openmm.CustomCompoundBondForce(1, f"{text}; x=x1; y=y1; z=z1")
    force.addBond([0])
    for name, table in tables.items():
        force.addTabulatedFunction(name, stated_function(table))
    system = openmm.System()
    system.addParticle(1)
    system.addForce(force)
    platform = openmm.Platform.getPlatformByName("Reference")
    context = openmm.Context(system, openmm.VerletIntegrator(1), platform)
    rows = []
    for point in points:
        context.setPositions([point])
        state = context.getState(energy=True, forces=True)
        rows.append([state.getPotentialEnergy()._value, *-state.getForces(asNumpy=True)._value[0]])
    return np.array(rows)

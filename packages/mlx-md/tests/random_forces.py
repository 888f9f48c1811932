"""Seeded random expression forces of every kind, and how far they are from OpenMM's."""

from dataclasses import replace

import numpy as np
import openmm

import mlx_md
from mlx_md.files.to_openmm import to_openmm
from mlx_md.system import System
from random_expressions import random_expression, random_table

BOXES = {
    "none": None,
    "rectangular": np.diag([2.5, 3.0, 2.8]),
    "triclinic": np.array([[2.8, 0, 0], [1.2, 2.6, 0], [-1.3, 1.1, 2.4]]),
}
GLOBALS = {"g": 0.6, "h": 1.3}


def gas(rng, atoms, box):
    """Molecules of three atoms with no force, some of them beyond the box."""
    molecules = np.arange(atoms) // 3
    centers = rng.uniform(-0.6, 1.6, (atoms, 3)) @ (np.eye(3) if box is None else box)
    positions = centers[molecules] + rng.normal(0, 0.15, (atoms, 3))
    return System(rng.uniform(1, 16, atoms), box, None, [], [], molecules, False), positions


def random_force(rng, kind, positions, periodic, name):
    atoms = len(positions)

    def rows(count, width):
        return np.array([rng.choice(atoms, width, replace=False) for _ in range(count)])

    def common(*leaves):
        axes = rng.integers(1, 4)
        table = random_table(rng, axes, rng.choice(["natural", "periodic"]))
        call = f"f({','.join(f'sin({leaf})' for leaf in rng.choice(leaves, axes))})"
        functions = {"f": table} if rng.random() < 0.6 else {}
        text = random_expression(rng, [*leaves, *GLOBALS, *[call] * len(functions)])
        return {"expression": text, "parameters": GLOBALS, "functions": functions, "name": name}

    def listed(cls, width, *leaves, periodic=periodic):
        own = {"k": rng.normal(size=37)}
        return cls(atoms=rows(37, width), per_term=own, periodic=periodic, **common("k", *leaves))

    def centroids(terms):
        sizes = rng.integers(1, atoms // 2, 5)
        return mlx_md.CustomCentroidBondForce(
            groups=[rng.choice(atoms, size, replace=False) for size in sizes],
            weights=[None, *(rng.uniform(0.1, 1, size) for size in sizes[1:])],
            bonds=[rng.permutation(5)[:3] for _ in range(terms)],
            per_term={"k": rng.normal(size=terms)},
            periodic=periodic,
            **common("k", "distance(g1,g3)", "angle(g1,g2,g3)", "z2"),
        )

    def hbonds():
        order = rng.permutation(atoms)
        donors, acceptors = (rng.choice(half, (35, 3)) for half in np.array_split(order, 2))
        donors = donors[donors[:, 0] != donors[:, 1]]
        acceptors = acceptors[acceptors[:, 0] != acceptors[:, 1]]
        return mlx_md.CustomHbondForce(
            donors=donors[:, :2],
            acceptors=acceptors,
            per_donor={"u": rng.normal(size=len(donors))},
            per_acceptor={"v": rng.normal(size=len(acceptors))},
            exclusions=rng.integers(0, min(len(donors), len(acceptors)), (60, 2)),
            cutoff=1.1 if periodic or rng.random() < 0.5 else None,
            periodic=periodic,
            **common("u", "v", "distance(d1,a1)", "angle(d2,d1,a1)", "distance(a2,d2)"),
        )

    def rmsd():
        turned = positions @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
        reference = turned + rng.normal(0, 0.2, positions.shape)
        return mlx_md.RMSDForce(reference, rng.choice(atoms, atoms - 5, replace=False), name=name)

    def variables():
        torsion = mlx_md.CustomTorsionForce(
            "h*theta", rows(1, 4), parameters={"h": GLOBALS["h"]}, periodic=periodic
        )
        inner = {"a": torsion, "b": rmsd(), "c": mlx_md.RGForce(rows(1, 7))}
        return mlx_md.CustomCVForce(variables=inner, **common(*inner))

    away = "periodicdistance(x,y,z,k,1,g)" if periodic else "x"
    points = "pointdistance(x1,y1,z1,(x2+x3)/2,y2,z3)"
    return {
        "bond": lambda: listed(mlx_md.CustomBondForce, 2, "r"),
        "angle": lambda: listed(mlx_md.CustomAngleForce, 3, "theta"),
        "torsion": lambda: listed(mlx_md.CustomTorsionForce, 4, "theta"),
        "external": lambda: listed(mlx_md.CustomExternalForce, 1, "y", away, periodic=False),
        "compound": lambda: listed(
            mlx_md.CustomCompoundBondForce, 5, "dihedral(p5,p2,p3,p1)", "distance(p4,p1)", points
        ),
        "centroids": lambda: centroids(3),
        "many centroids": lambda: centroids(40),
        "hbonds": hbonds,
        "rmsd": rmsd,
        "variables": variables,
    }[kind]()


KINDS = (
    *("bond", "angle", "torsion", "external", "compound", "centroids", "many centroids"),
    *("hbonds", "rmsd", "variables"),
)


def random_case(seed, kinds, box, atoms=60):
    """A system with a force of each of these kinds, which are their names, and its positions."""
    rng = np.random.default_rng(seed)
    system, positions = gas(rng, atoms, BOXES[box])
    forces = [
        random_force(rng, kind, positions, box != "none" and rng.random() < 0.7, kind)
        for kind in kinds
    ]
    return replace(system, forces=forces), positions


class Reference:
    """OpenMM's Reference platform, with each force in a group of its own."""

    def __init__(self, stated, positions):
        self.groups = {force.getName(): k for k, force in enumerate(stated.getForces())}
        for k, force in enumerate(stated.getForces()):
            force.setForceGroup(k)
        platform = openmm.Platform.getPlatformByName("Reference")
        self.context = openmm.Context(stated, openmm.VerletIntegrator(0.001), platform)
        self.context.setPositions(positions)
        self.context.computeVirtualSites()

    def __call__(self, name=None):
        groups = -1 if name is None else {self.groups[name]}
        state = self.context.getState(energy=True, forces=True, groups=groups)
        return state.getPotentialEnergy()._value, state.getForces(asNumpy=True)._value

    def slope(self, name, parameter, step=1e-6):
        value, energies = self.context.getParameter(parameter), []
        for changed in value + step, value - step, value:
            self.context.setParameter(parameter, changed)
            energies.append(self(name)[0])
        return (energies[0] - energies[1]) / (2 * step)

    def virial(self, name, positions, box, step=1e-7):
        """The lower triangle, as OpenMM's boxes must stay upright. The rest is zero."""
        virial = np.zeros((3, 3))
        for i, j in zip(*np.tril_indices(3), strict=True):
            for sign in 1, -1, 0:
                strained = np.eye(3)
                strained[i, j] += sign * step
                self.context.setPeriodicBoxVectors(*box @ strained)
                self.context.setPositions(positions @ strained)
                virial[i, j] -= sign * self(name)[0] / (2 * step)
        return virial


def relative(found, expected, floor=0.0):
    return np.linalg.norm(np.subtract(found, expected)) / (np.linalg.norm(expected) + floor or 1)


def errors(system, positions, extras=True):
    """For each force, after it has been to OpenMM and back: its relative errors by name."""
    stated = to_openmm(system, positions)
    reference = Reference(stated, positions)
    back = replace(system, forces=mlx_md.from_openmm(stated).forces)
    simulation = mlx_md.Simulation(back, mlx_md.Verlet(0.001), positions)
    lazy, terms, found = simulation.engine.measured().state.lazy, simulation.energy_terms(), {}
    for name in reference.groups:
        energy, forces = reference(name)
        # A sum may cancel, so it is also compared with the work of the forces over 1 nm.
        scale = np.linalg.norm(forces)
        ours = np.array(lazy.forces((name,))[name])[:, :3]
        found[name] = {
            "forces": relative(ours, forces),
            "energy": relative(terms[name], energy, scale),
        }
        if not extras:
            continue
        names = tuple(GLOBALS.keys() & simulation.engine.field.forces[name].parameters.keys())
        result = lazy.contributions((name,), mlx_md.Wanted(False, system.box is not None, names))[
            name
        ]
        slopes = [reference.slope(name, word) for word in names]
        found[name]["derivatives"] = relative(
            [float(result.derivatives[w]) for w in names], slopes, scale
        )
        if system.box is not None:
            virial = reference.virial(name, positions, system.box)
            found[name]["virial"] = relative(np.tril(result.virial), virial, scale)
    return found

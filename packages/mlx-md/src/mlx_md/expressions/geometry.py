"""Distances, angles and dihedrals as graphs, and the functions that expressions have for them."""

from collections.abc import Callable, Mapping, Sequence

from .graph import Node, apply, variable
from .parser import Function

Vector = Sequence[Node]

# The variables that hold the box's rows. No name in a text has a space.
BOX_NAMES = tuple(f"box {row}{axis}" for row in "abc" for axis in "xyz")
BOX = tuple([variable(name) for name in BOX_NAMES[k : k + 3]] for k in (0, 3, 6))


def dot(u: Vector, v: Vector) -> Node:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


def cross(u: Vector, v: Vector) -> Vector:
    return [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]


def difference(u: Vector, v: Vector, factor: Node | float = 1) -> Vector:
    """u - factor v."""
    return [a - b * factor for a, b in zip(u, v, strict=True)]


def length(u: Vector) -> Node:
    """It has no slope where it is zero."""
    square = dot(u, u)
    return apply("select", square, apply("sqrt", square), 0)


def angle(first: Vector, second: Vector) -> Node:
    """At the middle of a path with these two legs, from 0 to pi."""
    return apply("atan2", length(cross(first, second)), -dot(first, second))


def dihedral(first: Vector, second: Vector, third: Vector) -> Node:
    """Of a path with these three legs, from -pi to pi, with IUPAC's sign."""
    normal = cross(second, third)
    return apply("atan2", length(second) * dot(first, normal), dot(cross(first, second), normal))


def nearest_image(d: Vector) -> Vector:
    """OpenMM's choice of image, for a `BOX` in any orientation: c is taken off, then b, then a."""
    a, b, c = BOX
    for row, across in ((c, cross(a, b)), (b, difference(b, a, dot(a, b) / dot(a, a))), (a, a)):
        d = difference(d, row, apply("floor", dot(d, across) / dot(row, across) + 0.5))
    return d


MEASURES: dict[str, tuple[int, Callable[..., Node]]] = {
    "distance": (2, length),
    "angle": (3, angle),
    "dihedral": (4, dihedral),
}


def point_functions(periodic: bool) -> dict[str, Function]:
    """pointdistance, pointangle and pointdihedral, which take three coordinates for each point."""

    def function(points: int, measure: Callable[..., Node]) -> Function:
        def build(*xyz: Node) -> Node:
            legs = [
                difference(xyz[k + 3 : k + 6], xyz[k : k + 3]) for k in range(0, len(xyz) - 3, 3)
            ]
            return measure(*(map(nearest_image, legs) if periodic else legs))

        return Function(3 * points, build)

    return {f"point{name}": function(*entry) for name, entry in MEASURES.items()}


def particle_functions(
    particles: Mapping[Node, int], leg: Callable[[int, int], Vector]
) -> dict[str, Function]:
    """distance, angle and dihedral, of the particles that these variables name.

    `leg(i, j)` is the vector from particle i to particle j.
    """

    def function(points: int, measure: Callable[..., Node]) -> Function:
        def build(*names: Node) -> Node:
            if not particles.keys() >= set(names):
                raise ValueError(f"takes names among {', '.join(p.value for p in particles)}")
            path = [particles[name] for name in names]
            return measure(*map(leg, path, path[1:]))

        return Function(points, build)

    return {name: function(*entry) for name, entry in MEASURES.items()}

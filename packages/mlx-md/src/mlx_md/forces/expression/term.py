"""One term's energy and forces as graphs, from which both its kernel and its twin are made.

A term acts on a few points, which are atoms or centroids. A point has a coarse and a fine position
and a count of box vectors, as `Configuration` has them. Separations are taken part by part, so they
keep their digits far from the origin.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import mlx.core as mx

from ...expressions import (
    FUNCTIONS_HEADER,
    Node,
    apply,
    constant,
    derivatives,
    evaluate,
    statements,
    substituted,
    variable,
    variables_of,
)
from ...expressions.geometry import BOX, BOX_NAMES, Vector, difference, nearest_image
from ...expressions.graph import ONE
from .packing import Packing

_PARTS = "coarse", "fine", "image"


def position(point: int) -> Vector:
    return _vector(f"position {point}")


def leg(start: int, end: int) -> Vector:
    """From one point to another, in the nearest image if the force is periodic."""
    if start >= end:
        return difference([constant(0)] * 3, leg(end, start)) if start > end else [constant(0)] * 3
    return _vector(f"leg {start} {end}")


def _vector(name: str) -> Vector:
    return [variable(f"{name} {axis}") for axis in "xyz"]


class Points(NamedTuple):
    """For the twin. Each is (terms, 3 or 4) float32."""

    coarse: mx.array
    fine: mx.array
    image: mx.array


class Term:
    """Of an `energy` that reads the `position`s and `leg`s of its points.

    With `same_image`, the points are known to be in one molecule, or without a box.

    Attributes:
        outputs: The energy, and then each point's force.
        extras: The virial by rows of four, and then the derivative by each global parameter.
        absolute: Whether it reads positions, and not only separations.
    """

    def __init__(
        self,
        energy: Node,
        points: int,
        columns: Sequence[str],
        packing: Packing,
        periodic: bool,
        same_image: bool,
    ) -> None:
        self.points, self.columns, self._packing = points, columns, packing
        self._imaging = periodic, same_image
        read = {variable(name) for name in variables_of([energy])}
        pairs = [p for p in itertools.combinations(range(points), 2) if read.intersection(leg(*p))]
        placed = [p for p in range(points) if read.intersection(position(p))]
        vectors = [*(leg(*pair) for pair in pairs), *map(position, placed), *BOX]
        slopes = derivatives(energy, [*itertools.chain(*vectors), *packing.globals])
        gradients = [slopes[3 * k : 3 * k + 3] for k in range(len(vectors))]

        zero = constant(0)
        forces: list[Vector] = [[zero] * 3 for _ in range(points)]
        for (start, end), gradient in zip(pairs, gradients, strict=False):
            forces[start] = difference(forces[start], gradient, -1)
            forces[end] = difference(forces[end], gradient)
        for point, gradient in zip(placed, gradients[len(pairs) :], strict=False):
            forces[point] = difference(forces[point], gradient)
        both = list(zip(vectors, gradients, strict=True))
        virial = [
            -sum((v[i] * g[j] for v, g in both if j < 3), zero) for i in range(3) for j in range(4)
        ]

        nodes = [energy, *itertools.chain(*forces), *virial, *slopes[3 * len(vectors) :]]
        nodes = self.of_points(nodes)
        self.outputs, self.extras = nodes[: 1 + 3 * points], nodes[1 + 3 * points :]
        self.extras += [zero] * (-len(self.extras) % 4)
        self.absolute = bool(placed)
        self.periodic = periodic or not read.isdisjoint(itertools.chain(*BOX))

    def of_points(self, nodes: Sequence[Node]) -> list[Node]:
        """With their legs and positions spelt out in the points' parts."""
        meanings: dict[str, Node] = {}
        for name in variables_of(nodes):
            match name.split():
                case "leg", start, end, axis:
                    d = _separation(int(start), int(end), *self._imaging)
                    meanings[name] = d["xyz".index(axis)]
                case "position", point, axis:
                    meanings[name] = _unwrapped(int(point))["xyz".index(axis)]
        return substituted(nodes, meanings)

    def statements(self, outputs: Mapping[str, Node]) -> str:
        """For a kernel that has `points`, `values`, `data` and `box`."""
        inputs = self._packing.inputs | {name: f"box[{k}]" for k, name in enumerate(BOX_NAMES)}
        inputs |= {name: f"values[{k}]" for k, name in enumerate(self.columns)}
        for point, part, axis in itertools.product(range(self.points), _PARTS, "xyz"):
            inputs[f"{part} {point} {axis}"] = f"points[{point}].{part}.{axis}"
        return statements(outputs, inputs, self._packing.tables)

    def fragments(self, extras: bool) -> dict[str, str]:
        """For term.h."""
        nodes = self.outputs + self.extras * extras
        sizes = {"POINTS": self.points, "VALUES": len(self.columns)}
        sizes["EXTRA_ROWS"] = len(self.extras) // 4 * extras
        return {
            "sizes": "".join(f"#define {name} {size}\n" for name, size in sizes.items()),
            "functions": FUNCTIONS_HEADER,
            "statements": self.statements({f"results[{k}]": n for k, n in enumerate(nodes)}),
        }

    def plain(
        self,
        points: Sequence[Points],
        box: mx.array,
        parameters: Mapping[str, mx.array],
        extras: bool,
        counts: Node = ONE,
    ) -> tuple[list[mx.array], mx.array]:
        """For each point the rows of its forces and energies, and the sums of the extras.

        A term adds nothing where `counts` is zero.
        """
        values, tables = self._packing.plain(parameters)
        values |= {name: parameters[f"{name}[]"] for name in self.columns}
        values |= box_values(box)
        for (k, point), part, axis in itertools.product(enumerate(points), _PARTS, range(3)):
            values[f"{part} {k} {'xyz'[axis]}"] = getattr(point, part)[:, axis]
        nodes = [apply("select", counts, n, 0) for n in self.outputs + self.extras * extras]
        zero = mx.zeros(len(points[0].coarse))
        found = [x + zero for x in evaluate(nodes, values, tables)]
        rows = [
            mx.stack([*found[1 + 3 * k : 4 + 3 * k], zero if k else found[0]], axis=1)
            for k in range(self.points)
        ]
        return rows, mx.array([x.sum() for x in found[len(self.outputs) :]]).reshape(
            len(self.extras) // 4 * extras, 4
        )


def box_values(box: mx.array) -> dict[str, mx.array]:
    return {name: box[k // 3, k % 3, ...] for k, name in enumerate(BOX_NAMES)}


def _separation(start: int, end: int, periodic: bool, same_image: bool) -> Vector:
    coarse, fine, image = (
        difference(_vector(f"{part} {end}"), _vector(f"{part} {start}")) for part in _PARTS
    )
    d = difference(coarse if periodic or same_image else _shifted(coarse, image), fine, -1)
    return nearest_image(d) if periodic else d


def _unwrapped(point: int) -> Vector:
    coarse, fine, image = (_vector(f"{part} {point}") for part in _PARTS)
    return difference(_shifted(coarse, image), fine, -1)


def _shifted(x: Vector, image: Vector) -> Vector:
    for row, count in zip(BOX, image, strict=True):
        x = difference(x, row, -count)
    return x

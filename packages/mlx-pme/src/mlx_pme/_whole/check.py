"""The comparisons with plain MLX that admit the whole sum's kernels, each before its first use."""

import functools
from typing import NamedTuple, Self

import mlx.core as mx
import numpy as np

from .._laws import COULOMB, DISPERSION, Law
from .._plain import Mesh
from .._simt import Route, disagreement
from . import kernels, plain
from .structures import Coordinates, Interaction, Structures

LIMIT = 1e-4
ALPHA, CUTOFF, REACH = 2.0, 1.1, 2.5
# Fine enough to stand for the sum over wave vectors too.
GRID, ORDER = (22, 24, 21), 6


class Kind(NamedTuple):
    """What decides which kernels a call launches."""

    law: Law
    dual: bool
    reciprocal: str  # "mesh", "waves" or "none"
    excluding: bool

    @classmethod
    def of(
        cls,
        law: Law,
        change: Coordinates | None,
        reciprocal: kernels.Reciprocal,
        exclusions: mx.array | None,
    ) -> Self:
        name = "none" if reciprocal is None else "mesh" if isinstance(reciprocal, Mesh) else "waves"
        return cls(law, change is not None, name, exclusions is not None)


@functools.cache
def route(kind: Kind) -> Route:
    return Route("mlx-pme", lambda: {"the whole sum": compared(kind)})


def every_kernel() -> dict[str, tuple[float, float]]:
    return {
        "whole sum on a mesh": compared(Kind(COULOMB, False, "mesh", True)),
        "whole sum over waves, r^-6": compared(Kind(DISPERSION, False, "waves", True)),
        "second derivative over waves": compared(Kind(COULOMB, True, "waves", True)),
        "second derivative on a mesh, r^-6": compared(Kind(DISPERSION, True, "mesh", True)),
    }


def compared(kind: Kind) -> tuple[float, float]:
    """The worst relative error of any result, and its limit."""
    mesh = Mesh(ALPHA, GRID, ORDER, 1.0, law=kind.law)
    settings = Interaction(ALPHA, CUTOFF, 1.0, kind.law)
    choices: dict[str, kernels.Reciprocal] = {"mesh": mesh, "waves": REACH, "none": None}
    reciprocal, (s, change) = choices[kind.reciprocal], _sample(kind)
    kernels.build(kind.dual, reciprocal, kind.excluding)
    found = kernels.launch(settings, s, reciprocal, change, strict=False)
    mx.eval(found)
    with mx.stream(mx.cpu):
        terms = plain.PlainTerms(settings, s)
        every = terms.local() | ({"reciprocal": terms.reciprocal(mesh)} if reciprocal else {})
        expected = plain.differentiated(every, s.coordinates, change)
    results = ((f.energies, *f.gradient) for f in (found, expected))
    return max(map(disagreement, *results)), LIMIT


def _sample(kind: Kind) -> tuple[Structures, Coordinates | None]:
    """A skewed box of several groups of atoms, open space, and a box narrower than the cutoff."""
    random = np.random.default_rng(0)
    skewed = np.array([[1.0, 0.0, 0.0], [0.19, 0.98, 0.0], [-0.21, 0.26, 0.94]])
    boxes = np.stack([1.6 * skewed, np.zeros((3, 3)), 0.9 * skewed.T])
    batch = random.permutation(np.repeat(np.arange(3), [40, 5, 3]))
    sites = random.permutation(np.indices((4, 4, 4)).reshape(3, -1).T)[: len(batch)]
    fractions = (sites + random.uniform(-0.15, 0.15, sites.shape)) / 4
    positions = np.einsum("nk,nkl->nl", fractions, np.stack([boxes[0], skewed, boxes[2]])[batch])
    values = [positions, random.uniform(-1, 1, len(batch)), boxes]
    excluded = [np.flatnonzero(batch == k)[[a, a + 1]] for k in range(3) for a in range(2)]

    def arrays(given: list[np.ndarray]) -> Coordinates:
        return Coordinates(*(mx.array(v.astype(np.float32)) for v in given))

    exclusions = mx.array(np.array(excluded, np.int32)) if kind.excluding else None
    s = Structures(*arrays(values), mx.array(batch.astype(np.int32)), exclusions)
    return s, arrays([random.uniform(-1, 1, v.shape) for v in values]) if kind.dual else None

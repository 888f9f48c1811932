"""The launches of kernels/whole/. Every size is an argument, so none compiles anything."""

import functools
import math
from typing import Any

import mlx.core as mx
import numpy as np
import scipy

from .._convolution import FOLDER, dispersion_defines, horner
from .._inputs import MAX_IMAGES
from .._plain import MAX_POINTS, Grid, Mesh, spline_moduli
from .._simt import Kernel, backend, build_together, lanes, to_device
from .structures import Coordinates, Found, Interaction, Structures

# Groups in a team, which share the neighbours of the same atoms, or the atoms of a structure.
MEMBERS = 8
# Groups that share out the wave vectors of a batch: enough to fill the device.
WAVE_GROUPS = {"host": 64, "cuda": 4096, "metal": 4096}
# Beyond these a structure's results are NaN, so that no box makes a launch run for hours: the
# columns and images within the cutoff of some atoms, and about half the wave vectors.
MAX_RUNS, MAX_WAVES = 1e6, 1e7

Reciprocal = Mesh | float | None  # a mesh, the length of the longest wave vector, or neither


def build(dual: bool, reciprocal: Reciprocal, excluding: bool) -> None:
    """Compile side by side what `launch` needs."""
    names = ["direct", "finish", "place", *(["exclusions"] if excluding else [])]
    if reciprocal is not None:
        names += (
            ["to_mesh", "influence", "from_mesh"] if isinstance(reciprocal, Mesh) else ["waves"]
        )
    build_together(_kernel("pack", False), *(_kernel(name, dual) for name in names))


def launch(
    settings: Interaction,
    s: Structures,
    reciprocal: Reciprocal,
    change: Coordinates | None,
    strict: bool,
) -> Found:
    """All terms but the slab's. With `strict`, uncharged atoms may not coincide either."""
    launches = _Launches(settings, s, change)
    terms = launches.pair_terms(strict)
    if isinstance(reciprocal, Mesh):
        terms["reciprocal"] = launches.on_mesh(reciprocal)
    elif reciprocal is not None:
        terms["reciprocal"] = launches.over_waves(reciprocal)
    return launches.finish(terms, strict)


class _Launches:
    """Sorts the atoms. `known` holds each array and number under its name in the kernels."""

    def __init__(self, settings: Interaction, s: Structures, change: Coordinates | None) -> None:
        self.settings, self.s, self.dual = settings, s, change is not None
        self.atoms, self.structures = atoms, structures = len(s.positions), len(s.boxes)
        self.sets = 1 + self.dual  # values, and their changes
        groups = max(atoms / structures / lanes(), 1)
        # A key has 31 bits, of which at least 10 are left for the layers.
        side = max(min(math.ceil(groups), 1000, math.isqrt(2**21 // structures)), 1)
        layers = min((2**31 - 1) // (structures * side * side), 4096)
        changes = ("position_changes", "charge_changes", "box_changes")
        self.known: dict[str, Any] = {
            **s._asdict(),
            **dict(zip(changes, change or s.coordinates, strict=True)),
            "atoms": atoms,
            "structures": structures,
            "side": side,
            "layers": layers,
            "keys_each": side * side * layers,
            "alpha": settings.alpha,
            "width": (math.pi / settings.alpha) ** 2,
            "factor": settings.law.wave_factor(settings.alpha),
            "power": settings.law.power,
            "term": (3 * self.sets * atoms, 4),
        }
        shape = (2 * self.sets * atoms, 4)
        self.atom_keys, rows = self.run(
            "place", atoms, keys=(atoms,), rows=shape, groups=groups, farthest=3 * MAX_IMAGES
        )
        self.known |= {"order": mx.argsort(self.atom_keys).view(mx.int32), "rows": rows}
        outputs = {"sorted_keys": (atoms,), "slots": shape, "starts": (max(structures + 1, 8),)}
        packed = _kernel("pack", False)(
            atoms, **self.known, **outputs, keys=self.atom_keys, sets=2 * self.sets
        )
        self.known |= zip(("keys", "slots", "starts"), packed, strict=True)

    def run(self, name: str, count: int, **arguments: Any) -> list[mx.array]:
        return _kernel(name, self.dual)(count, **self.known | arguments)

    def pair_terms(self, strict: bool) -> dict[str, mx.array]:
        terms, excluded = {}, self.s.exclusions
        ranges = marks = self.known["starts"]  # not read without exclusions
        if excluded is not None:
            # Read as one 64-bit number, a pair sorts by its second atom and then by its first.
            both = mx.concatenate([excluded, excluded[:, ::-1]]).reshape(-1)
            terms["exclusions"], ranges, marks = self.run(
                "exclusions",
                self.atoms,
                keys=self.atom_keys,
                pairs=mx.sort(both.view(mx.int64)).view(mx.int32),
                entries=2 * len(excluded),
                ranges=(self.atoms, 2),
                marks=(2 * len(excluded), 4),
            )
        (direct,) = self.run(
            "direct",
            -(-self.atoms // lanes()),
            ranges=ranges,
            marks=marks,
            cutoff=self.settings.cutoff,
            excluding=excluded is not None,
            strict=strict,
            most_runs=MAX_RUNS,
        )
        return {"direct": direct} | terms

    def over_waves(self, reach: float) -> mx.array:
        parts = -(-WAVE_GROUPS[backend()] // self.structures)
        count = parts * self.structures
        return self.run("waves", count, parts=parts, reach=reach, most_waves=MAX_WAVES)[0]

    def on_mesh(self, mesh: Mesh) -> mx.array:
        nx, ny, nz = mesh.grid
        if nx * ny * nz * self.structures > MAX_POINTS:
            raise ValueError(
                f"{self.structures:,} meshes of {nx} x {ny} x {nz} are over the limit of "
                f"{MAX_POINTS:,} points; take fewer structures or channels at a time"
            )
        meshes, lines = self.sets * self.structures, self.structures * nx * ny
        sizes = {"nx": nx, "ny": ny, "nz": nz, "spline_order": mesh.order, "points": lines * nz}
        (density,) = self.run("to_mesh", self.atoms, mesh=(meshes, *mesh.grid), **sizes)
        given = mx.fft.rfftn(density, axes=(1, 2, 3)).view(mx.float32)
        spectrum, strains = self.run(
            "influence",
            lines,
            given=given,
            moduli=_inverse_moduli(mesh.grid, mesh.order, backend()),
            spectrum=given.shape,
            strains=(self.structures, nx * ny, 8 * self.sets),
            floats=given.size // self.sets,
            **dict(zip(("per_a", "per_b", "per_c"), mesh.inverse_longest, strict=True)),
            **sizes,
        )
        potential = mx.fft.irfftn(spectrum.view(mx.complex64), s=mesh.grid, axes=(1, 2, 3))
        strains = strains.sum(axis=1)
        return self.run("from_mesh", self.atoms, mesh=potential, strains=strains, **sizes)[0]

    def finish(self, terms: dict[str, mx.array], with_shares: bool) -> Found:
        settings, atoms = self.settings, self.atoms
        energies, *gradient = self.run(
            "finish",
            self.structures,
            **dict(zip(("first", "second", "third"), [*terms.values()] * 3, strict=False)),
            terms=len(terms),
            energies=(self.structures,),
            by_positions=(atoms, 3),
            by_charges=(atoms,),
            by_boxes=(self.structures, 3, 3),
            own=settings.law.own(settings.alpha),
            background=settings.law.background(settings.alpha),
            prefactor=settings.prefactor,
        )
        shares = {}
        if with_shares:
            halves = self.known["slots"][:atoms, 3] * (settings.prefactor / 2)
            shares = {name: halves * term[:atoms, 3] for name, term in terms.items()}
        return Found(energies, Coordinates(*gradient), shares)


@functools.cache
def _kernel(name: str, dual: bool) -> Kernel:
    defines: dict[str, int | str] = {"DUAL": dual}
    if name in ("direct", "exclusions"):
        defines["SCALED_ERFC"] = _scaled_erfc()
    if name in ("waves", "influence"):
        defines |= dispersion_defines()
    path = FOLDER / "whole" / f"{name}.h"
    if name in ("direct", "finish"):
        return Kernel(path, defines=defines, scratch=32 * MEMBERS, members=MEMBERS, grain=4)
    return Kernel(path, defines=defines, grain=1 if name == "waves" else None)


def _scaled_erfc() -> str:
    """exp(x^2) erfc(x) as a polynomial in v = 1 / (1 + 0.4 x), exact to float32 up to x = 6."""
    x = np.linspace(0, 6, 400)
    y = scipy.special.erfcx(x)
    fit = np.polynomial.Polynomial.fit(1 / (1 + 0.4 * x), y, 8, w=1 / y)
    # Rounded, so that the source, and with it the compiled kernel, is the same in every process.
    return horner(np.round(fit.convert().coef, 9).astype(np.float64))


@functools.lru_cache(maxsize=64)
def _inverse_moduli(grid: Grid, order: int, _device: str) -> mx.array:
    return to_device(np.concatenate([1 / spline_moduli(size, order) for size in grid]))

"""A search in plain MLX, in float64 on the CPU. It states what the kernels do, and checks them.

Given a capacity, every shape is fixed. So it is also the search under `mx.compile` and `mx.vmap`
on the CPU, where kernels cannot be traced.
"""

import functools
import itertools
from typing import Any, NamedTuple

import mlx.core
import numpy as np

from . import _limits, _runs, _simt
from ._exclusions import Exclusions
from ._given import WANTED, Given, Query, Values
from ._lattice import FLAT, SHORTER, Floats
from ._limits import Note
from ._structure import WIDEST_BOX, Structure
from ._unfused import Unfused, bare

Array = Any
mx: Any = Unfused(mlx.core)
chosen, expanded = Unfused(_runs.chosen), Unfused(_runs.expanded)

# Distance tests that a search without a capacity holds at a time.
CHUNK = 1 << 20
# A search with a capacity has room for so many for each atom, and for each pair of a full list.
# Bins are half a cutoff to one wide, so an atom looks at up to 5 ** 3 of them, or at images of a
# thin cell, which hold 2.7 times its sphere. Its bins hold at most 9.1 times its sphere.
BINS_ROOM, TESTS_ROOM = (125, 4), (64, 10)
# Species with shorter cutoffs are tested as far out as the others, so there is this much more.
SPECIES_ROOM = 6
# How often a cell that has no values yet is shortened. Real ones need no more than six.
TRACED_TURNS = 12
_HASH = [0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, -0x61C8864680B583EB, 0x369DEA0F31A53F85]
_AROUND = list(itertools.product((0, -1, 1), repeat=3))


class Listed(NamedTuple):
    i: Array
    j: Array
    shifts: Array
    real: Array
    needed: Array  # the capacity


class Cells(NamedTuple):
    """Each has an axis of systems first. Matrices have a row for each axis of the cell."""

    cell: Array  # reduced, with unit vectors for the open axes
    steps: Array  # the cell in the caller's box vectors, with zeros for the open axes
    periodic: Array
    sound: Array
    reduced: Array


class Binned:
    """Atoms sorted into buckets, in units of the cutoff. Use it within `mx.stream(mx.cpu)`."""

    def __init__(self, given: Given, query: Query) -> None:
        self._query, atoms, cutoffs = query, given.atoms, query.cutoffs
        unit = cutoffs.longest
        self._cells = cells = _cells_of(given, unit)
        inverse = mx.linalg.inv(cells.cell)
        widths = 1 / mx.sqrt(mx.square(inverse).sum(axis=1))
        bins = mx.where(cells.periodic, mx.ceil(widths), 1)

        roles = mx.full(atoms, WANTED) if given.roles is None else mx.array(given.roles)
        x, sound = _doubles(given.positions), mx.ones(atoms, mx.bool_)
        sound &= (mx.abs(x) <= cutoffs.furthest).all(axis=1)
        self._label = mx.zeros(atoms, mx.int64)
        if given.batch is not None:
            self._label = mx.array(given.batch).astype(mx.int64)
            sound &= _within(self._label, given.systems or 2**31)
        if cutoffs.table is not None:
            self._species = mx.array(given.species).astype(mx.int64)
            sound &= _within(self._species, 2**62 if cutoffs.open_ended else len(cutoffs.table))
            self._species = mx.minimum(mx.maximum(self._species, 0), len(cutoffs.table) - 1)
        real = sound & (roles > 0)
        self._system = self._label * real if len(bins) > 1 else None

        x = mx.where(real[:, None], x / unit, 0)
        fractions = _times(x, self._of(inverse))
        self._images = -mx.floor(fractions) * self._of(cells.periodic)
        self._wrapped = x + _times(self._images, self._of(cells.cell))
        self._bins = (bins * cells.periodic).astype(mx.int64)
        along, reach = (fractions + self._images) * self._of(bins), self._of(bins / widths)
        # Rounding may leave an atom on the far face, which belongs to the last bin.
        own = mx.floor(along).astype(mx.int64)
        own = mx.where(self._of(cells.periodic), mx.minimum(own, self._of(self._bins) - 1), own)
        self._least = mx.floor(along - reach).astype(mx.int64)
        sides = mx.floor(along + reach) - self._least + 1
        self._sides = mx.minimum(sides, _limits.MAX_IMAGES).astype(mx.int64)
        looked_at = sides.prod(axis=1) * (real & (roles == WANTED))

        self._buckets = 1 << atoms.bit_length() + 3
        self._keys = _key(self._label, own)
        bucket = mx.where(real, self._bucket(self._keys), self._buckets)
        self._sizes = mx.zeros(self._buckets + 1, mx.int32).at[bucket].add(1)
        self._starts, self._order = mx.cumsum(self._sizes, inclusive=False), mx.argsort(bucket)
        self.tests = looked_at * self._sizes[bucket]
        shifts = _times(mx.abs(self._images), mx.abs(self._of(cells.steps)))
        notes = {
            Note.BAD_POSITION: ~(sound | (roles == 0)).all(),
            Note.BAD_BOX: ~(cells.sound.all() & (widths.max() <= WIDEST_BOX)),
            Note.TOO_MANY_BOXES_AWAY: shifts.max() >= 2**29,
            Note.TOO_MANY_IMAGES: looked_at.max() > _limits.MAX_IMAGES,
            Note.TOO_MANY_TESTS: self.tests.sum() > _limits.MAX_TESTS,
        }
        self._excluded = None
        if query.exclusions is not None and query.exclusions.most > 0:
            notes[Note.BAD_BOX] |= ~cells.reduced.all()
            self._excluded = self._nearest_images(query.exclusions, inverse)
        self.note = functools.reduce(mx.maximum, (met * int(note) for note, met in notes.items()))
        self._looked_at = mx.where(self.note > 0, 0, looked_at).astype(mx.int64)

    def pairs(self, first: int, end: int, capacity: int | None) -> Listed:
        """Those of the atoms from `first` to `end`, in arrays of `capacity` or of what it takes."""
        half, table = self._query.half, self._query.cutoffs.table
        fixed = [self._room(end - first, *room) for room in (BINS_ROOM, TESTS_ROOM)]
        rooms = [None if capacity is None else base + by * capacity for base, by in fixed]

        # Each bin that an atom looks at, in some image of the cell.
        looked_at = self._looked_at[first:end]
        i, rank, exists = expanded(looked_at, rooms[0])
        i = i + first
        sides, bins = self._sides[i], self._of(self._bins, i)
        bin = self._least[i] + rank[:, None] // mx.cumprod(sides, 1, inclusive=False) % sides
        image = bin // mx.maximum(bins, 1) * (bins > 0)
        key = _key(self._label[i], bin - image * bins)
        bucket, image = self._bucket(key), image.astype(mx.float64)
        offset = _times(image, self._of(self._cells.cell, i)) - self._wrapped[i]
        # A half list takes one of an atom's two opposite images.
        leading = mx.sign(image) @ mx.array([4, 2, 1], mx.float64)
        meets_itself = leading > 0 if half else leading != 0

        # Each atom in the bucket of such a bin.
        tests = self._sizes[bucket].astype(mx.int64) * exists
        run, rank, keep = expanded(tests, rooms[1])
        slot = mx.minimum(self._starts[bucket][run] + rank, len(self._order) - 1)
        i, j = i[run], self._order[slot].astype(mx.int32)
        # In float32, both directions of a pair that is right at the cutoff go the same way.
        squares = mx.square(self._wrapped[j] + offset[run]).sum(axis=1).astype(mx.float32)
        limit = mx.array(1.0)
        if table is not None:
            limits = mx.array((table / self._query.cutoffs.longest) ** 2, mx.float32)
            limit = limits[self._species[i], self._species[j]]
        keep &= (squares < limit) & (self._keys[j] == key[run])
        keep &= mx.where(i == j, meets_itself[run], (i < j) | (not half))
        if self._excluded is not None:
            codes, nearest = self._excluded
            code = i.astype(mx.int64) * len(self._order) + j
            at = mx.searchsorted(codes[:-1], code)
            keep &= (codes[at] != code) | (nearest[at] != image[run]).any(axis=1)

        pair, real = chosen(keep, capacity)
        i, j = i[pair], j[pair]
        steps = image[run[pair]] + self._images[j] - self._images[i]
        shifts = _times(steps, self._of(self._cells.steps, i)).astype(mx.int32)
        needed = keep.sum().astype(mx.int64)
        if capacity is not None:
            for sizes, (base, by) in zip((looked_at, tests), fixed, strict=True):
                enough = (sizes.sum() - base - 1) // by + 1
                needed = mx.where(enough > capacity, mx.maximum(enough, needed), needed)
        needed = mx.where(self.note > 0, -1, mx.minimum(needed, 2**31 - 1))
        return Listed(i, j, shifts, real, needed.astype(mx.int32).reshape(()))

    def _room(self, atoms: int, for_an_atom: int, for_a_pair: int) -> tuple[int, int]:
        """A part that is always there, and one for each place in the list."""
        cutoffs, half, exclusions, _ = self._query
        unlisted = 0 if exclusions is None else len(exclusions.partners)
        share = (1 + half) * (1 if cutoffs.table is None else SPECIES_ROOM)
        return for_an_atom * atoms + for_a_pair * unlisted, for_a_pair * share

    def _of(self, by_system: Array, atoms: Array | None = None) -> Array:
        """For each of these atoms, or of all. With one system, that is left to broadcasting."""
        if self._system is None:
            return by_system
        return by_system[self._system if atoms is None else self._system[atoms]]

    def _bucket(self, keys: Array) -> Array:
        return mx.view(keys, mx.int32)[1::2] % self._buckets

    def _nearest_images(self, exclusions: Exclusions, inverse: Array) -> tuple[Array, ...]:
        """An ascending code for each excluded pair in each direction, and its nearest image."""
        first = np.repeat(np.arange(exclusions.atoms), np.diff(exclusions.offsets[1:]))
        i, j = mx.array(first), mx.array(exclusions.partners)
        # Both directions take the lower atom's choice, as two images may be equally near.
        d = self._wrapped[mx.maximum(i, j)] - self._wrapped[mx.minimum(i, j)]
        images = mx.array(_AROUND, mx.float64) - mx.round(_times(d, self._of(inverse, i)))[:, None]
        images *= self._of(self._cells.periodic, i)[:, None]
        squares = mx.square(d[:, None] + images @ self._of(self._cells.cell, i)).sum(axis=2)
        nearest = mx.take_along_axis(images, squares.argmin(axis=1)[:, None, None], 1)[:, 0]
        return mx.array(first * exclusions.atoms + exclusions.partners), nearest * mx.sign(j - i)[
            :, None
        ]


def plain_pairs(given: Given, query: Query) -> tuple[Array, ...]:
    """i, j and shifts of exactly the pairs. The arguments must have been checked on the host."""
    with mlx.core.stream(mlx.core.cpu):
        binned = Binned(given, query)
        if note := int(_simt.to_host(bare(binned.note))):
            raise _limits.refusal(note, query.cutoffs.longest)
        chunk = np.cumsum(_simt.to_host(bare(binned.tests))) // CHUNK
        bounds = [0, *(np.flatnonzero(np.diff(chunk)) + 1).tolist(), given.atoms]
        parts, total = [], 0
        for first, end in itertools.pairwise(bounds):
            listed = binned.pairs(first, end, None)
            count = int(_simt.to_host(bare(listed.needed)))
            total = _limits.checked_pairs(total + count)
            parts.append([column[:count] for column in listed[:3]])
            _simt.evaluate(bare(parts[-1]))
        return tuple(bare(mx.concatenate(list(column))) for column in zip(*parts, strict=True))


def plain_padded(given: Given, query: Query, capacity: int) -> tuple[Array, ...]:
    """i, j, shifts and the capacity needed. If that is not there, all is padding."""
    with mlx.core.stream(mlx.core.cpu):
        i, j, shifts, real, needed = Binned(given, query).pairs(0, given.atoms, capacity)
        real &= (needed >= 0) & (needed <= capacity)
        spare = mx.arange(capacity) % given.atoms
        i, j = mx.where(real, i, spare), mx.where(real, j, spare)
        return tuple(map(bare, (i, j, shifts * real[:, None], needed)))


def plain_holds(then: Structure, now: Structure, cutoff: float, skin: float) -> bool:
    """Whether no pair from beyond cutoff + skin can have come within the cutoff.

    Motion is measured from where the change of box alone would have carried each atom.
    """
    lattice = then.lattice
    strain: Floats = lattice.inverse @ (lattice.steps @ (now.box - then.box))
    carried = np.einsum("kn,nkl->ln", then.positions, strain[then.system])
    moved = np.linalg.norm(now.positions - then.positions - carried, axis=0)
    # Gershgorin's bound on the least singular value, which schedules also go by.
    symmetric = (strain + strain.mT) / 2
    diagonal = symmetric.diagonal(0, 1, 2)
    least = (diagonal + np.abs(diagonal) - np.abs(symmetric).sum(axis=2)).min(axis=1).clip(max=0)
    return bool((2 * moved <= skin + (cutoff + skin) * least[then.system]).all())


def _cells_of(given: Given, unit: float) -> Cells:
    systems, bits, eye = given.systems or 1, given.periodic, mx.eye(3, dtype=mx.float64)
    flags = mx.array([bits >> k & 1 for k in range(3)] if isinstance(bits, int) else bits)
    periodic = mx.broadcast_to(flags != 0, (systems, 3))
    box = eye if given.box is None else _doubles(given.box)
    box = mx.broadcast_to(box * eye if box.ndim == 1 else box, (systems, 3, 3))
    sound = (mx.abs(box) < 1e30).all(axis=(1, 2))
    box = mx.where(sound[:, None, None] & periodic[:, :, None], box / unit, 0)
    lengths = mx.sqrt(mx.square(box).sum(axis=2, keepdims=True))
    _, sizes, directions = mx.linalg.svd(box / mx.maximum(lengths, 1e-30))
    sound &= (sizes > FLAT).sum(axis=1) == periodic.sum(axis=1)

    steps, reduced = _reduction(box, eye * periodic[:, :, None], given.has_values)
    # The last singular vectors span what the periodic rows do not.
    spare = mx.minimum(3 - mx.cumsum((~periodic).astype(mx.int32), axis=1), 2)
    across = mx.take_along_axis(directions, spare[:, :, None], axis=1)
    cell = mx.where(periodic[:, :, None], steps @ box, across)
    return Cells(mx.where(sound[:, None, None], cell, eye), steps, periodic, sound, reduced)


def _reduction(box: Array, steps: Array, has_values: bool) -> tuple[Array, Array]:
    """Steps after which no row gets shorter by adding the other two, and whether that is so yet."""
    # The moves to try: none, the four corners, and the nearest multiple of each other row.
    corners = mx.array([[0, 0], [1, 1], [1, -1], [-1, 1], [-1, -1], [0, 0], [0, 0]], mx.float64)
    singles, last = mx.eye(7, 2, -5, mx.float64), mx.array([[0], [0], [1]], mx.float64)
    cycle, settled = mx.array([[0, 1, 0], [0, 0, 1], [1, 0, 0]], mx.float64), 0
    for turn in range(300 if has_values else TRACED_TURNS):
        cell = steps @ box
        own, others = cell[:, :1], cell[:, 1:]
        squares = mx.square(others).sum(axis=2)[:, None]
        along = -mx.round(own @ others.swapaxes(1, 2) / mx.maximum(squares, 1e-30))
        moves = corners + along * singles
        tried = mx.square(own + moves @ others).sum(axis=2)
        best = (tried * mx.array([SHORTER, *[1] * 6], mx.float64)).argmin(axis=1)
        move = mx.take_along_axis(moves, best[:, None, None], axis=1)
        steps = cycle @ steps + last * (move @ steps[:, 1:])
        settled = (best == 0) * (settled + mx.array(1))
        reduced = settled >= 3
        if has_values and turn % 3 == 2 and _simt.to_host(bare(reduced.all())):
            break
    return steps, reduced


def _doubles(values: Values) -> Array:
    if isinstance(values, mlx.core.array):
        return mx.stop_gradient(values).astype(mx.float64)
    return mx.array(values.astype(np.float64), mx.float64)


def _times(vectors: Array, matrices: Array) -> Array:
    """Each of the (n, 3) vectors times its matrix, or the only one."""
    if len(matrices) == 1:
        return vectors @ matrices[0, ...]
    return (vectors[:, :, None] * matrices).sum(axis=1)


def _within(labels: Array, count: int) -> Array:
    return (labels >= 0) & (labels < count)


def _key(label: Array, bin: Array) -> Array:
    """A 64-bit hash, which wraps around."""
    return (bin * mx.array(_HASH[:3], mx.int64)).sum(axis=1) + label * _HASH[3]

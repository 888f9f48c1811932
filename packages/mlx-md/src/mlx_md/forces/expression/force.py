"""The part that the forces of listed terms, of centroids and of hydrogen bonds share."""

import hashlib
from abc import abstractmethod
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import mlx.core as mx

from ... import _simt
from .. import interface
from ..interface import Configuration, Contribution, Force, Setup, Wanted
from .description import ExpressionForce
from .packing import PACKED, Packing
from .term import Points, Term


@cache
def kernel(file: str, **fragments: str) -> _simt.Kernel:
    """One for each source, however many forces or simulations have it."""
    return _simt.Kernel(Path(__file__).parent / file, fragments=fragments)


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def atom_inputs(at: Configuration) -> dict[str, mx.array]:
    """What points.h reads."""
    return {
        "positions": at.near_box,
        "corrections": at.corrections,
        "images": at.images,
        "box": at.box,
    }


def points_at(at: Configuration, atoms: mx.array) -> Points:
    return Points(at.near_box[atoms], at.corrections[atoms], at.images[atoms].astype(mx.float32))


class RowForce(Force):
    """Gives a row for each atom, with its force and a share of the energy."""

    merges = True

    def __init__(self, name: str, setup: Setup, sample: str) -> None:
        """It uses its kernels if they have agreed with their twin on that one of the samples."""
        from .checks import route  # which builds these forces

        self.name, self.kernels = name, setup.kernels and route(sample).use_kernels()
        self.route = "kernels" if self.kernels else "plain"

    @property
    def terms(self) -> Mapping[str, interface.Term]:
        return {self.name: interface.Term(3)}

    def difference(self, parameters: Mapping[str, Any]) -> str:
        return "they differ in their expressions, atoms or tables"


class TermForce(RowForce):
    def __init__(
        self, description: ExpressionForce, setup: Setup, term: Term, packing: Packing, sample: str
    ) -> None:
        if term.periodic and setup.box is None:
            raise ValueError(f"the force '{description.name}' is periodic, but there is no box")
        super().__init__(description.name, setup, sample)
        self._term, self._packing, self.parameters = term, packing, packing.parameters
        self._fragments = cache(term.fragments)
        self.conserves_momentum = not term.absolute
        self.sees_images = term.absolute or not term.periodic
        kind = type(description).__name__
        self.fingerprint = digest_of(kind, description.expression, term.periodic, packing.digest)
        self.identity = self.fingerprint, self.kernels

    def derive(self, parameters: Mapping[str, Any]) -> Mapping[str, mx.array]:
        return self._packing.packed(parameters)

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        extras, atoms = wanted.virial or bool(wanted.derivatives), len(at.near_box)
        if self.kernels:
            shape = atoms + len(self._term.extras) // 4 * extras, 4
            rows = self._launch(at, self._fragments(extras), at.parameters[PACKED], shape)
            rows, sums = (rows[:atoms], rows[atoms:]) if extras else (rows, rows)
        else:
            rows, sums = self._plain(at, extras)
        if not extras:
            return Contribution(rows, rows)
        slopes = {
            name: sums[3 + k // 4, k % 4, ...] for k, name in enumerate(self._packing.globals)
        }
        return Contribution(rows, rows, sums[:3, :3], slopes)

    @abstractmethod
    def _launch(
        self, at: Configuration, fragments: dict[str, str], data: mx.array, shape: tuple[int, int]
    ) -> mx.array:
        """A row for each atom, and then the sums of the term's extras."""

    @abstractmethod
    def _plain(self, at: Configuration, extras: bool) -> tuple[mx.array, mx.array]:
        """The same, as two arrays."""

"""Bonded terms, 1-4 pairs and the corrections of excluded pairs, in one launch."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import mlx.core as mx
import numpy as np

from ... import _simt
from ...system import System
from ...terms import Table
from ..interface import Configuration, Contribution, Force, Term, Wanted
from ..nonbonded.excluded import corrections_of
from .forms import FORMS, Kinds, forms_among, kernel_fragments
from .layout import SPAN, lay_out
from .plain import PlainBonded

Evaluate = Callable[[mx.array, mx.array], mx.array]


class Bonded(Force):
    """The terms of `system` that act within molecules, for the meshes' alphas in 1/nm.

    Positions and corrections are float32 (atoms, 4), whose xyz sum to the position. Molecules
    must be whole, as no term sees the box.
    """

    name = "bonded"
    conserves_momentum = within_molecules = merges = True

    def __init__(self, system: System, alpha: float, kernels: bool, lj_alpha: float = 0.0) -> None:
        self._shape, self._alpha = (system.atoms, 4), alpha
        pairs, permittivity = system.pairs_14, system.nonbonded.epsilon_r if system.nonbonded else 1
        corrections = corrections_of(system.nonbonded, lj_alpha)
        self._tables: dict[str, list[Table]] = {
            "bonds": [system.bonds],
            "angles": [system.angles],
            "torsions": [system.torsions, system.rb_torsions],
            "impropers": [system.impropers],
            "cmap": [system.cmaps],
            "pairs_14": [replace(pairs, charge_product=pairs.charge_product / permittivity)],
            **{name: [table] for name, table in corrections.items()},
        }
        for table in system.tables.values():
            if type(table) in FORMS:
                self._tables[FORMS[type(table)].reported_as].append(table)
        everything = [table for tables in self._tables.values() for table in tables]
        # Each kind's energy comes from the same variant of the kernel, which is compiled once.
        fused = functools.partial(FusedBonded, forms=forms_among(everything))
        self._route: Callable[[Sequence[Table], float], Evaluate]
        self._route = fused if kernels else PlainBonded
        self._all = self._route(everything, alpha)

    @property
    def terms(self) -> Mapping[str, Term]:
        return {self.name: Term(3)}

    @property
    def item_names(self) -> Iterable[str]:
        return self._tables

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        rows = self.compute(at.near_box, at.corrections)
        return Contribution(rows, rows if wanted.energies else None)

    def itemized_energies(self, at: Configuration) -> Mapping[str, mx.array]:
        return self.by_kind(at.near_box, at.corrections)

    def compute(self, positions: mx.array, corrections: mx.array) -> mx.array:
        """(atoms, 4): the force, and shares of the energy that sum to the total. Lazy on a GPU."""
        self._check(positions, corrections)
        return self._all(positions, corrections)

    def by_kind(self, positions: mx.array, corrections: mx.array) -> dict[str, mx.array]:
        """Shares of the energy of each kind of term that the system has."""
        self._check(positions, corrections)
        return {name: kind(positions, corrections)[:, 3] for name, kind in self._each.items()}

    @functools.cached_property
    def _each(self) -> dict[str, Evaluate]:
        return {
            name: self._route(tables, self._alpha)
            for name, tables in self._tables.items()
            if any(map(len, tables))
        }

    def _check(self, *arrays: mx.array) -> None:
        for array in arrays:
            if array.shape != self._shape:
                raise ValueError(f"expected an array of shape {self._shape}, not {array.shape}")


@functools.cache
def _kernel(forms: Kinds) -> _simt.Kernel:
    return _simt.Kernel(Path(__file__).parent / "bonded.h", fragments=kernel_fragments(forms))


class FusedBonded:
    def __init__(self, tables: Sequence[Table], alpha: float, forms: Kinds = ()) -> None:
        self._kernel = _kernel(forms)
        laid_out, patches = lay_out(tables, alpha, forms)
        self._count = sum(table.shape[1] for table in laid_out.values())
        words = [np.pad(patches.ravel(), (0, SPAN)).astype(np.float32).view(np.int32)]
        words += [table.ravel() for table in laid_out.values()]
        self._arguments: dict[str, mx.array | float] = {
            # One array, as each input adds to the cost of a launch. The patches come first.
            "tables": _simt.to_device(np.concatenate(words), np.int32),
            "harmonics": (len(laid_out["torsions"]) - 5) // 2,
            "alpha2": alpha**2,
        }
        starts = np.cumsum([len(part) for part in words]).tolist()
        for (name, table), start in zip(laid_out.items(), starts, strict=False):
            self._arguments |= {f"{name}_at": start, f"{name}_rows": table.shape[1]}

    def __call__(self, positions: mx.array, corrections: mx.array) -> mx.array:
        (forces,) = self._kernel(
            self._count,
            positions=positions,
            corrections=corrections,
            forces=positions.shape,
            **self._arguments,
        )
        return forces

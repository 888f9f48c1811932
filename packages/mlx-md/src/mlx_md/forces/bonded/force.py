"""Bonded terms, 1-4 pairs and the corrections of excluded pairs, in one launch."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np

from ... import _simt, terms
from ...system import System
from ...system.decoupling import with_charge_offsets
from ...terms import Table
from ..interface import Configuration, Contribution, Force, Term, Wanted
from ..nonbonded.excluded import corrections_of
from ..nonbonded.offsets import VECTOR, as_vector, first_values
from .forms import FORMS, Kinds, forms_among, kernel_fragments
from .layout import SPAN, lay_out, packed
from .offset_pairs import VaryingPairs, joined, varying_pairs
from .plain import PlainBonded

# From positions and corrections, and then perhaps a box and a vector of parameters.
Evaluate = Callable[..., mx.array]

_REPORTED_AS = {
    terms.Bonds: "bonds",
    terms.Angles: "angles",
    terms.PeriodicTorsions: "torsions",
    terms.RyckaertBellemansTorsions: "torsions",
    terms.Impropers: "impropers",
    terms.Cmaps: "cmap",
    terms.Pairs: "pairs_14",
    **{kind: form.reported_as for kind, form in FORMS.items()},
}


class Bonded(Force):
    """The terms of `system` that take no periodic image, for the meshes' alphas in 1/nm. If
    `periodic`, it has the others instead, and "periodic_" before each name. `suffix` follows each.

    Positions and corrections are float32 (atoms, 4), whose xyz sum to the position.
    """

    conserves_momentum = merges = True

    def __init__(
        self,
        system: System,
        alpha: float,
        kernels: bool,
        lj_alpha: float = 0.0,
        periodic: bool = False,
        suffix: str = "",
    ) -> None:
        self._shape, self._alpha, self._kernels = (system.atoms, 4), alpha, kernels
        self._periodic, self.within_molecules = periodic, not periodic
        self._named = ("periodic_" * periodic + "{}" + suffix).format
        self.name = self._named("bonded")
        nonbonded = system.nonbonded and with_charge_offsets(system.nonbonded)
        self._tables: dict[str, list[Table]] = {name: [] for name in _REPORTED_AS.values()}
        for table in system.periodic_terms if periodic else system.tables.values():
            if isinstance(table, terms.Pairs) and nonbonded:
                table = replace(table, charge_product=table.charge_product / nonbonded.epsilon_r)
            if type(table) in _REPORTED_AS:
                self._tables[_REPORTED_AS[type(table)]].append(table)
        if nonbonded and nonbonded.periodic_exclusions != periodic:
            nonbonded = None
        for name, table in corrections_of(nonbonded, lj_alpha).items():
            self._tables[name].append(table)
        self._varying = varying_pairs(nonbonded, alpha)
        self._everything = [table for tables in self._tables.values() for table in tables]
        self._all_varying = joined([*self._varying.values()])
        self.parameters = first_values(self._all_varying.offsets if self._all_varying else ())
        # Each kind's energy comes from the same variant of the kernel, which is compiled once.
        self.forms = forms_among(self._everything)
        self._all = self._route(self._everything, self._all_varying)

    @property
    def is_empty(self) -> bool:
        return not (self._varying or any(map(len, self._everything)))

    @property
    def terms(self) -> Mapping[str, Term]:
        return {self.name: Term(3)}

    @property
    def item_names(self) -> Iterable[str]:
        return map(self._named, self._tables)

    def derive(self, parameters: Mapping[str, Any]) -> Mapping[str, mx.array]:
        return as_vector(parameters)

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        box, vector = self._box_and_parameters(at)
        rows = self.compute(at.near_box, at.corrections, box, vector)
        result = Contribution(rows, rows if wanted.energies else None)
        # These are rarely wanted, so plain MLX gives them.
        arrays = at.near_box[:, :3], at.corrections, box
        if wanted.virial:
            by_strain = mx.grad(lambda strain: self._plain.shares(*arrays, vector, strain).sum())
            result = result._replace(virial=-by_strain(mx.zeros((3, 3))))
        if self.parameters.keys() & wanted.derivatives:
            plain = PlainBonded([], self._alpha, self._all_varying)
            slopes = mx.grad(lambda vector: plain.shares(*arrays, vector).sum())(vector)
            derivatives = {name: slopes[k, ...] for k, name in enumerate(self.parameters)}
            result = result._replace(derivatives=derivatives)
        return result

    def itemized_energies(self, at: Configuration) -> Mapping[str, mx.array]:
        return self.by_kind(at.near_box, at.corrections, *self._box_and_parameters(at))

    def compute(
        self, positions: mx.array, corrections: mx.array, *more: mx.array | None
    ) -> mx.array:
        """(atoms, 4): the force, and shares of the energy that sum to the total. Lazy on a GPU."""
        self._check(positions, corrections)
        return self._all(positions, corrections, *more)

    def by_kind(
        self, positions: mx.array, corrections: mx.array, *more: mx.array | None
    ) -> dict[str, mx.array]:
        """Shares of the energy of each kind of term that the system has."""
        self._check(positions, corrections)
        return {
            name: kind(positions, corrections, *more)[:, 3] for name, kind in self._each.items()
        }

    @functools.cached_property
    def _plain(self) -> PlainBonded:
        return PlainBonded(self._everything, self._alpha, self._all_varying)

    @functools.cached_property
    def _each(self) -> dict[str, Evaluate]:
        return {
            self._named(name): self._route(tables, self._varying.get(name))
            for name, tables in self._tables.items()
            if any(map(len, tables)) or name in self._varying
        }

    def _route(self, tables: Sequence[Table], varying: VaryingPairs | None) -> Evaluate:
        if self._kernels:
            return FusedBonded(tables, self._alpha, self.forms, varying)
        return PlainBonded(tables, self._alpha, varying)

    def _box_and_parameters(self, at: Configuration) -> tuple[mx.array | None, mx.array | None]:
        return at.box if self._periodic else None, at.parameters.get(VECTOR)

    def _check(self, *arrays: mx.array) -> None:
        for array in arrays:
            if array.shape != self._shape:
                raise ValueError(f"expected an array of shape {self._shape}, not {array.shape}")


@functools.cache
def _kernel(forms: Kinds, periodic: bool, layers: int) -> _simt.Kernel:
    defines = {"PERIODIC": int(periodic), "OFFSET_LAYERS": layers}
    variant = "IN(float) box, " * periodic
    variant += "IN(float) parameters, int offset_at, int offset_rows, " * bool(layers)
    return _simt.Kernel(
        Path(__file__).parent / "bonded.h",
        defines={name: value for name, value in defines.items() if value},
        fragments=kernel_fragments(forms) | {"variant parameters": variant},
    )


class FusedBonded:
    """As `PlainBonded`."""

    def __init__(
        self,
        tables: Sequence[Table],
        alpha: float,
        forms: Kinds = (),
        varying: VaryingPairs | None = None,
    ) -> None:
        self._forms, self._layers = forms, varying.layers.shape[1] if varying else 0
        laid_out, patches = lay_out(tables, alpha, forms)
        if varying:
            columns = varying.layers.reshape(len(varying.atoms), -1).T
            laid_out["offset"] = packed(varying.atoms, *columns)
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

    def __call__(
        self,
        positions: mx.array,
        corrections: mx.array,
        box: mx.array | None = None,
        parameters: mx.array | None = None,
    ) -> mx.array:
        more = {"box": box, "parameters": parameters if self._layers else None}
        (forces,) = _kernel(self._forms, box is not None, self._layers)(
            self._count,
            positions=positions,
            corrections=corrections,
            forces=positions.shape,
            **{name: array for name, array in more.items() if array is not None},
            **self._arguments,
        )
        return forces

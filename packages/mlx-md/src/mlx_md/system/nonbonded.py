"""The charges and Lennard-Jones terms of a system, and how they are cut off."""

from dataclasses import dataclass, field

import numpy as np

from ..dispersion import FORMULAS, Tail, is_on, kept_coefficient, tail_of
from ..model.arrays import Floats, Indices, floats, indices, pair_keys, pairs_of
from ..model.lennard_jones import MixedLennardJones, TabulatedLennardJones
from ..model.modifiers import Modifier
from ..model.units import in_units
from ..terms.table import empty
from .offsets import OffsetPairs, Offsets

ELECTROSTATICS = ("pme", "ewald", "reaction-field", "coulomb")


@dataclass(frozen=True)
class Nonbonded:
    """Charges and Lennard-Jones terms, and the scheme that cuts them off or sums them.

    By default, electrostatics is by particle-mesh Ewald (PME), and the Lennard-Jones terms are cut
    off plainly, with no tail correction.

    Attributes:
        charges: (atoms,) in e.
        lennard_jones: The Lennard-Jones parameters, for each atom or for each pair of types.
        exclusions: (pairs, 2) the pairs of atoms that have neither interaction, each listed once.
            They include the 1-4 pairs, whose scaled interactions are in `System.pairs_14`.
        cutoff: In nm, for the Coulomb terms between pairs and, unless `lj_cutoff` is given, for
            the Lennard-Jones terms. It is `math.inf` with the electrostatics "coulomb".
        switch: The distance in nm from which a switch acts on the Lennard-Jones terms.
        ewald_tolerance: The relative error of the forces, from which `alpha` and `grid`, and
            `lj_alpha` and `lj_grid`, are chosen if they are None.
        alpha: The Ewald splitting parameter in 1/nm. Give it together with `grid`, or neither.
        grid: The number of PME grid points along each of the three box vectors.
        dispersion: The long-range correction to the Lennard-Jones energy times the volume, in
            kJ/mol nm³. True computes it by `tail_formula`, and zero turns it off. It follows when
            `dataclasses.replace` changes the terms that it was computed from.
        lj_modifier: How the Lennard-Jones energy meets its cutoff: "none"; "shift", by a constant;
            "switch", the potential switch; "gromacs-force-switch" or "charmm-force-switch". None
            is "switch" if `switch` is given, and otherwise "none".
        lj_cutoff: A shorter cutoff for the Lennard-Jones terms, in nm.
        lj_pme: Whether the r⁻⁶ terms beyond the cutoff are summed on a mesh (LJ-PME). It goes with
            the modifier "shift", as in OpenMM and by default in GROMACS, or with "none".
        lj_alpha: LJ-PME's splitting parameter in 1/nm. Give it together with `lj_grid`, or neither.
        lj_grid: The number of points of LJ-PME's grid along each of the three box vectors.
        tail_formula: "openmm" averages both Lennard-Jones terms over all pairs. "gromacs" averages
            the r⁻⁶ term alone, over the pairs that are not excluded.
        electrostatics: "pme"; "ewald", the plain sum over wave vectors, for which `grid` is one
            more than the highest index along each box vector; "reaction-field"; or "coulomb", the
            plain law between all pairs of a system with no box. The first two need a box.
        epsilon_r: The relative permittivity, which divides all Coulomb terms, 1-4 pairs included.
        epsilon_rf: The relative permittivity beyond the cutoff, for the reaction field. None is
            infinity.
        rf_exclusions: Whether the reaction field also acts within excluded pairs and on each charge
            itself, as in GROMACS. In OpenMM it does not.
        coulomb_shift: Whether PME's direct-space energy is shifted to zero at the cutoff. No force
            changes. The reaction field's energy always is.
        direct_space: If false, only the reciprocal sums and their self energies are left: no
            pairs, no correction of excluded pairs, no `offset_pairs` and no tail correction.
        periodic_exclusions: Whether the correction of an excluded pair, and each of the
            `offset_pairs`, acts on the nearest image, as for a molecule that spans the box.
        offsets: For each parameter that changes charges or Lennard-Jones values, how it does.
            `charges` and `lennard_jones` hold where all are zero. Any sequence becomes a tuple.
        offset_pairs: The 1-4 pairs that `offsets` change.
        decoupled: (n,) the atoms whose interactions with other molecules follow the parameters
            "lambda_coulomb" and "lambda_lennard_jones". `mlx_md.Decoupling` sets it, together with
            the exclusions and pairs that keep their molecules' own interactions.
    """

    charges: Floats
    lennard_jones: MixedLennardJones | TabulatedLennardJones
    exclusions: Indices
    cutoff: float
    switch: float | None = None
    ewald_tolerance: float = 5e-4
    alpha: float | None = None
    grid: tuple[int, int, int] | None = None
    dispersion: float = 0.0
    lj_modifier: str | None = None
    lj_cutoff: float | None = None
    lj_pme: bool = False
    lj_alpha: float | None = None
    lj_grid: tuple[int, int, int] | None = None
    tail_formula: str = "openmm"
    electrostatics: str = "pme"
    epsilon_r: float = 1.0
    epsilon_rf: float | None = None
    rf_exclusions: bool = True
    coulomb_shift: bool = False
    direct_space: bool = True
    periodic_exclusions: bool = False
    offsets: tuple[Offsets, ...] = ()
    offset_pairs: OffsetPairs = field(default_factory=OffsetPairs)
    decoupled: Indices = field(default_factory=empty)

    def __post_init__(self) -> None:
        for name in "cutoff", "switch", "lj_cutoff", "alpha", "lj_alpha":
            unit = "1/nm" if name.endswith("alpha") else "nm"
            object.__setattr__(self, name, in_units(getattr(self, name), unit))
        if self.epsilon_rf == np.inf:
            object.__setattr__(self, "epsilon_rf", None)
        floats(self, "charges", (len(self.lennard_jones),))
        self._check_exclusions()
        self._check_cutoff()
        self._check_electrostatics()
        self._check_lennard_jones()
        self._check_offsets()
        self._check_decoupled()
        kept = 0.0
        if is_on(self.dispersion):
            kept = kept_coefficient(self.dispersion, self._by_formula().coefficient)
        object.__setattr__(self, "dispersion", kept)

    @property
    def has_cutoff(self) -> bool:
        """False if all pairs interact, however far apart."""
        return self.electrostatics != "coulomb"

    @property
    def is_ewald_sum(self) -> bool:
        """Whether the Coulomb terms are split between direct and reciprocal space."""
        return self.electrostatics in ("pme", "ewald")

    @property
    def parameters(self) -> dict[str, float]:
        """Those of the `offsets`, with their first values."""
        return {each.parameter: each.value for each in self.offsets}

    @property
    def modifier(self) -> Modifier:
        """The Lennard-Jones modifier in effect: its `kind`, and its `start` and `cutoff` in nm."""
        return Modifier.of(self.lj_modifier, self.switch, self.lj_cutoff or self.cutoff)

    @property
    def tail(self) -> Tail:
        """The tail correction is its `coefficient` over the volume, plus its `constant`."""
        return Tail(self.dispersion, self._by_formula().constant if self.dispersion else 0.0)

    @property
    def reaction_field(self) -> tuple[float, float]:
        """k in 1/nm³ and c in 1/nm, with which the reaction field makes 1/r into 1/r + k r² - c."""
        ratio = 0.0 if self.epsilon_rf is None else self.epsilon_r / self.epsilon_rf
        k = float((1 - ratio) / (2 + ratio) / self.cutoff**3)
        return k, float(1 / self.cutoff + k * self.cutoff**2)

    def check_boundaries(self, periodic: bool) -> None:
        """Raise ValueError if the scheme does not go with a box, or with the lack of one."""
        if periodic and not self.has_cutoff:
            raise ValueError("a periodic system needs a cutoff, with PME or a reaction field")
        needs = {
            f"the electrostatics {self.electrostatics}": self.is_ewald_sum,
            "periodic_exclusions": self.periodic_exclusions,
            "LJ-PME": self.lj_pme,
            "the tail correction": is_on(self.dispersion),
        }
        for name, used in needs.items():
            if used and not periodic:
                raise ValueError(f"{name} needs a periodic box, and the system has none")

    def _check_cutoff(self) -> None:
        if self.has_cutoff:
            if not 0 < self.cutoff < np.inf:
                raise ValueError(
                    f"the cutoff must be positive and finite, not {self.cutoff}; only the "
                    "electrostatics coulomb has none"
                )
        elif self.cutoff != np.inf:
            raise ValueError(f"the electrostatics coulomb has the cutoff inf, not {self.cutoff}")
        elif self.modifier.kind != "none" or self.lj_cutoff or self.coulomb_shift:
            raise ValueError("without a cutoff, the pair terms have no shift, switch or lj_cutoff")

    def _by_formula(self) -> Tail:
        exclusions = self.exclusions if self.tail_formula == "gromacs" else None
        return tail_of(self.lennard_jones, self.modifier, self.lj_pme, exclusions)

    def _check_electrostatics(self) -> None:
        _check_choice("electrostatics", self.electrostatics, ELECTROSTATICS)
        if not 0 < self.ewald_tolerance < 0.5:
            raise ValueError(f"the Ewald tolerance must be in (0, 0.5), not {self.ewald_tolerance}")
        _check_mesh("PME", self.alpha, self.grid)
        if not 0 < self.epsilon_r < np.inf:
            raise ValueError(f"epsilon_r must be positive and finite, not {self.epsilon_r}")
        if self.epsilon_rf is not None and not self.epsilon_rf > 0:
            raise ValueError(f"epsilon_rf must be positive, or infinite, not {self.epsilon_rf}")

    def _check_lennard_jones(self) -> None:
        if self.lj_cutoff is not None and not 0 < self.lj_cutoff <= self.cutoff:
            raise ValueError(
                f"the Lennard-Jones cutoff must be positive, and at most the cutoff of "
                f"{self.cutoff} nm, not {self.lj_cutoff}"
            )
        kind = self.modifier.kind
        if self.lj_pme and self.switch is not None:
            raise ValueError(f"LJ-PME cannot be combined with the modifier {kind}")
        _check_mesh("LJ-PME", self.lj_alpha, self.lj_grid)
        _check_choice("the tail formula", self.tail_formula, FORMULAS)
        if not np.isfinite(self.dispersion):
            raise ValueError(f"the dispersion coefficient must be finite, not {self.dispersion}")

    def _check_offsets(self) -> None:
        object.__setattr__(self, "offsets", tuple(self.offsets))
        if not all(isinstance(each, Offsets) for each in self.offsets):
            raise ValueError("offsets must be a sequence of mlx_md.system.Offsets")
        pairs, names = self.offset_pairs.atoms, [each.parameter for each in self.offsets]
        if len(pairs) and not np.isin(pair_keys(pairs), pair_keys(self.exclusions)).all():
            raise ValueError("each of the offset_pairs must be among the exclusions")
        if len(pairs) and not names:
            raise ValueError("offset_pairs need offsets; other 1-4 pairs go in System.pairs_14")
        if len(set(names)) < len(names):
            raise ValueError(f"each parameter must have one set of offsets, unlike in {names}")
        for each in self.offsets:
            indices(each, "atoms", (None,), len(self.charges))
            indices(each, "pairs", (None,), len(pairs))
            own_field = self.electrostatics == "reaction-field" and self.rf_exclusions
            wells, mixed = (
                each.changes_lennard_jones,
                isinstance(self.lennard_jones, MixedLennardJones),
            )
            by_gromacs = is_on(self.dispersion) and self.tail_formula == "gromacs"
            refused = {
                "charges, in a reaction field with rf_exclusions": each.changes_charges
                and own_field,
                "Lennard-Jones terms that are tabulated": wells and not mixed,
                "Lennard-Jones terms with LJ-PME": wells and self.lj_pme,
                "Lennard-Jones terms with GROMACS's tail correction": wells and by_gromacs,
            }
            for what in filter(refused.get, refused):
                raise ValueError(f"the parameter '{each.parameter}' cannot change {what}")

    def _check_decoupled(self) -> None:
        indices(self, "decoupled", (None,), len(self.charges))
        own_field = self.electrostatics == "reaction-field" and self.rf_exclusions
        refused = {
            "with LJ-PME": self.lj_pme,
            "in GROMACS's reaction field; use PME": own_field
            and self.charges[self.decoupled].any(),
            "where parameters change nonbonded terms already": bool(self.offsets),
            "with periodic exclusions": self.periodic_exclusions,
            "without direct space": not self.direct_space,
        }
        if len(self.decoupled) and (case := next(filter(refused.get, refused), None)):
            raise ValueError(f"molecules cannot be decoupled {case}")

    def _check_exclusions(self) -> None:
        indices(self, "exclusions", (None, 2), len(self.charges))
        keys = np.sort(pair_keys(self.exclusions))
        repeated = pairs_of(keys[1:][keys[1:] == keys[:-1]])
        if len(repeated):
            raise ValueError(f"the exclusion {repeated[0].tolist()} is listed twice")
        first, second = self.exclusions.T
        if (first == second).any():
            raise ValueError(f"atom {first[first == second][0]} is excluded from itself")


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def _check_mesh(name: str, alpha: float | None, grid: tuple[int, int, int] | None) -> None:
    if (alpha is None) != (grid is None):
        raise ValueError(f"give both the {name} alpha and the grid, or neither")
    if alpha is not None and not 0 < alpha < np.inf:
        raise ValueError(f"the {name} alpha must be positive, not {alpha}")
    if grid is not None and not (len(grid) == 3 and min(grid) > 0):
        raise ValueError(f"the {name} grid must be three positive sizes, not {grid}")

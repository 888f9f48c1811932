"""From the lines of [ bonds ], [ angles ] and their like to terms with parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...model.arrays import Floats
from .atoms import Atoms
from .force_field import ForceField, Key
from .forms import ATOMS, Form, Interactions, Terms, Trait, add, form_of, wrong_count
from .leap import LeapOrder
from .lennard_jones import pair_parameters
from .lines import Fault, Flags, Integers, Rows, distinct_rows, ranges, refuse, split_numbers
from .sections import UNSUPPORTED, Section

# With no parameters, a negative function mirrors these. Until they are derived, the last says so.
_MIRRORED = {-3: Form.SITE_3FAD, -4: Form.SITE_3OUT}
_IMPROPERS = (Form.IMPROPER_DIHEDRAL, Form.PERIODIC_IMPROPER_DIHEDRAL)


@dataclass(frozen=True)
class Scope:
    """What the atom numbers of some sections refer to: molecule types, or the whole system.

    Attributes:
        field: The tables of types.
        leap: Reorders impropers.
        atoms: The atoms of the molecule types.
        originals: For each atom that can be referred to, its row of `atoms`.
        starts: (owners + 1,) where each owner of sections starts in `originals`.
        used: (owners,) whether the system has it. What we cannot run is refused only then.
    """

    field: ForceField
    leap: LeapOrder
    atoms: Atoms
    originals: Integers
    starts: Integers
    used: Flags

    @cached_property
    def bonded_types(self) -> tuple[list[str], Integers]:
        """Their names, and each atom's."""
        names = np.array([each.bonded_type for each in self.atoms.type_table], object)
        distinct, of_types = np.unique(names, return_inverse=True)
        return distinct.tolist(), of_types[self.atoms.types[self.originals]]


def read_interactions(sections: dict[str, Section], scope: Scope) -> Interactions:
    """Those of the owners that are used. The lines of the others are only checked."""
    interactions: Interactions = {}
    for name, section in sections.items():
        if name in UNSUPPORTED:
            for block, owner in zip(section.blocks, section.owners, strict=True):
                if scope.used[owner]:
                    raise Fault(next(block.lines())[0], f"[ {name} ] is not supported")
        elif name != "atoms":
            _Lines(name, section, scope).read(interactions)
    used: Interactions = {}
    in_use = np.repeat(scope.used, np.diff(scope.starts))
    for form, terms in interactions.items():
        add(used, form, terms if scope.used.all() else terms[in_use[terms.atoms[:, 0]]])
        if form in used and form.traits & Trait.UNSUPPORTED:
            raise Fault(used[form].places[0], f"{form}, which is tabulated, is not supported")
    return used


class _Lines:
    """The lines of one section, from all molecule types."""

    def __init__(self, name: str, section: Section, scope: Scope) -> None:
        self.name, self.scope = name, scope
        self.rows: Rows = split_numbers(section.blocks)
        self.owners = np.array(section.owners, np.int64)[self.rows.blocks]
        self.leap_order = np.array(section.leap_order, bool)[self.rows.blocks]

    def read(self, interactions: Interactions) -> None:
        if self.name == "exclusions":
            return add(interactions, Form.EXCLUSION, self._exclusions())
        if self.name == "virtual_sitesn":
            return add(interactions, Form.SITE_N, self._centers())
        rows, width = self.rows, ATOMS[self.name]
        refuse(rows.counts < width, rows.places, f"a line of [ {self.name} ] needs {width} atoms")
        numbers = rows.columns(0, width)
        if self.name == "settles":  # the hydrogens follow the oxygen
            numbers = numbers + np.arange(3)
        atoms = self._indices(numbers, np.arange(len(rows)))
        for column in range(1, width):
            twice = atoms[:, :column] == atoms[:, column, None]
            refuse(twice, rows.places, lambda row: f"an atom is twice in {rows.text(row)}")

        functions = np.where(rows.counts > width, rows.columns(width, 1)[:, 0], 1)
        refuse(functions % 1 != 0, rows.places, lambda row: f"{rows.text(row)} has no function")
        chosen: dict[Form, Flags] = {}
        for function in np.unique(functions).tolist():
            these = functions == function
            mirrored = _MIRRORED.get(int(function)) if self.name == "virtual_sites3" else None
            form = mirrored or form_of(self.name, int(function), rows.places[these.argmax()])
            chosen[form] = these | chosen.get(form, False)
        for form, these in chosen.items():
            lines = np.flatnonzero(these)
            add(
                interactions,
                form,
                self._terms(form, lines, atoms.take(lines, axis=0), functions[lines] < 0),
            )
        return None

    def _indices(self, numbers: Floats, lines: Integers) -> Integers:
        """From the (terms, atoms) numbers on `lines`, which count from 1 in each molecule type."""
        starts, owners = self.scope.starts, self.owners[lines, None]
        sizes = np.diff(starts)[owners]
        wrong = (numbers < 1) | (numbers > sizes) | (numbers != np.floor(numbers))

        def cause(row: int) -> str:
            atom = numbers[row][wrong[row]][0]
            return f"[ {self.name} ] names atom {atom:.15g}, and there are {sizes[row, 0]} atoms"

        refuse(wrong, self.rows.places[lines], cause)
        indices: Integers = numbers.astype(np.int64) + (starts[owners] - 1)
        return indices

    def _terms(self, form: Form, lines: Integers, atoms: Integers, mirrored: Flags) -> Terms:
        rows, first = self.rows, ATOMS[self.name] + 1
        counts = np.maximum(rows.counts[lines] - first, 0) * (form is not Form.CMAP)
        places = rows.places[lines]
        allowed = (0, form.parameters, form.parameters + form.b_parameters)
        refuse(~np.isin(counts, allowed), places, lambda row: wrong_count(form, counts[row]))
        given = counts > 0
        values = np.full((len(lines), form.parameters), np.nan)
        values[given] = rows.columns(first, form.parameters, lines[given])
        if form in _IMPROPERS and (reordered := self.leap_order[lines]).any():
            final = atoms.copy()
            final[reordered] = self._in_leap_order(form, atoms[reordered], lines[reordered])
        else:
            final = atoms
        terms, missing = Terms(final, values, places), np.flatnonzero(~given)
        if form in _MIRRORED.values():
            values[missing[mirrored[missing]], -1] = -1
        if form.traits & Trait.SITE or not form.parameters or not len(missing):
            return terms
        table, starts, sizes = self._from_types(form, atoms.take(missing, axis=0), lines[missing])
        if sizes.max() > 1:  # a dihedral becomes a term for each line of its type
            repeats = np.ones(len(lines), np.int64)
            repeats[missing] = sizes
            terms = terms[np.repeat(np.arange(len(lines)), repeats)]
            missing, starts = np.flatnonzero(np.repeat(~given, repeats)), ranges(starts, sizes)
        terms.values[missing] = table.take(starts, axis=0)
        if form is Form.PAIR_WITH_CHARGES:
            rows_of_atoms = self.scope.originals[atoms[missing]]
            terms.values[missing, 1:3] = self.scope.atoms.charges[rows_of_atoms]
        return terms

    def _from_types(
        self, form: Form, atoms: Integers, lines: Integers
    ) -> tuple[Floats, Integers, Integers]:
        """A table of parameters, and where each term's rows start in it, and how many they are."""
        scope = self.scope
        names, types = scope.bonded_types
        if self.name == "pairs":
            names, types = scope.atoms.type_names, scope.atoms.types[scope.originals]
        keys, residues = types.astype(np.int32).take(atoms), scope.atoms.residue_names
        if form is Form.CMAP:
            indices = np.unique(residues[scope.originals[atoms]], return_inverse=True)[1]
            keys = np.column_stack([keys, indices.reshape(atoms.shape)])
        firsts, kinds = distinct_rows(keys)
        found = []
        for example in atoms[firsts]:
            key = tuple(names[n] for n in types[example].tolist())
            own_residues = tuple(residues[scope.originals[example]].tolist())
            found.append(_parameters(scope.field, form, key, own_residues))
        sizes = np.array([len(each) for each in found])

        def cause(row: int) -> str:
            key = " ".join(names[n] for n in types[atoms[row]])
            text = self.rows.text(lines[row])
            return f"{text} has no parameters, and the force field no {form} for the types {key}"

        refuse(sizes[kinds] == 0, self.rows.places[lines], cause)
        table = np.array([line[: form.parameters] for each in found for line in each], np.float64)
        return table, (np.cumsum(sizes) - sizes)[kinds], sizes[kinds]

    def _in_leap_order(self, form: Form, atoms: Integers, lines: Integers) -> Integers:
        names, types = self.scope.bonded_types
        firsts, kinds = distinct_rows(types[atoms])
        keys = [tuple(names[n] for n in key) for key in types[atoms[firsts]].tolist()]
        found = [self.scope.field.bonded_type(form, key) for key in keys]
        starts = self.scope.starts[self.owners[lines], None]
        ordered: Integers = starts + self.scope.leap.apply(form, atoms - starts, found, kinds)
        return ordered

    def _exclusions(self) -> Terms:
        """A line excludes its first atom from each of the others."""
        rows = self.rows
        lines = np.repeat(np.arange(len(rows)), rows.counts - 1)
        others = rows.items[ranges(rows.starts + 1, rows.counts - 1)]
        atoms = self._indices(np.column_stack([rows.items[rows.starts[lines]], others]), lines)
        terms = Terms(atoms, np.empty((len(atoms), 0)), rows.places[lines])
        return terms[atoms[:, 0] != atoms[:, 1]]

    def _centers(self) -> Terms:
        """A line has a site, a function and the parents, which under function 3 have weights."""
        rows = self.rows
        refuse(rows.counts < 3, rows.places, "a virtual site needs a function and parents")
        sites, functions = rows.columns(0, 2).T
        refuse(~np.isin(functions, (1, 2, 3)), rows.places, "the function must be 1, 2 or 3")
        steps: Integers = np.where(functions == 3, 2, 1)
        counts: Integers = (rows.counts - 2) // steps
        refuse(rows.counts % steps > 0, rows.places, "under function 3, each parent needs a weight")
        lines = np.repeat(np.arange(len(rows)), counts)
        items = rows.starts[lines] + 2 + steps[lines] * ranges(0 * counts, counts)
        atoms = self._indices(np.column_stack([sites[lines], rows.items[items]]), lines)
        masses = self.scope.atoms.masses[self.scope.originals[atoms[:, 1]]]
        given = rows.items.take(items + 1, mode="clip")
        weights = np.choose(functions[lines].astype(np.int64) - 1, [1.0, masses, given])
        refuse(weights < 0, rows.places[lines], "a weight is negative")
        refuse(np.bincount(lines, weights) == 0, rows.places, "the parents have no mass or weight")
        return Terms(atoms, weights[:, None], rows.places[lines])


def _parameters(field: ForceField, form: Form, types: Key, residues: Key) -> list[list[float]]:
    """The lines of parameters that the force field has for these atoms, if any."""
    if form is Form.CMAP:
        index = field.cmap_type(types, residues)
        return [] if index is None else [[index]]
    if form.section == "pairs":
        values = pair_parameters(field, *types)
        if values is None:
            return []
        # For function 2, grompp takes only fudgeQQ and the charges, and no Lennard-Jones term.
        return [values if form is Form.PAIR else [field.fudge_qq, 0, 0, 0, 0]]
    found = field.bonded_type(form, types)
    return found.lines if found else []

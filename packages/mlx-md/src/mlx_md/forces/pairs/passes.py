"""One pass over the pairs, from its graphs: as a kernel of mlx-neighbor, and in plain MLX."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import mlx.core as mx

from mlx_neighbor import GeneralPairKernel, GeneralSums

from ... import _simt
from ...expressions import FUNCTIONS_HEADER, Node, evaluate, ordered, statements, variables_of
from ...expressions.graph import ZERO
from ..geometry import sum_of_outer
from .graphs import DISTANCE, EXCLUDED, INDEX, INVERSE, SQUARE, hoisted, with_few_divisions

# A pair function of up to so many nodes runs faster if it is unrolled, on a CPU and on a GPU.
SHORT_ON_HOST, SHORT = 50, 120


class Columns(NamedTuple):
    """An input with a row for each atom or slot. Its width is rounded up to a multiple of four."""

    name: str
    variables: tuple[Node | None, ...]
    by_slot: bool = False


class Numbers(NamedTuple):
    """Where the input `numbers` has each variable that all pairs share, and each table."""

    variables: tuple[tuple[str, int], ...]
    tables: tuple[tuple[str, int], ...]


class ListedPairs(NamedTuple):
    """For plain MLX. Each array has a row for each pair, and `d` points from i to j."""

    i: mx.array
    j: mx.array
    d: mx.array
    excluded: mx.array


class OfPair(NamedTuple):
    """What one pair gives.

    Attributes:
        slope: dE/dr, or None if there are no forces.
        sums: For each sum that atoms have, what it adds to its first atom's and its second's.
        totals: What it adds to each total.
    """

    slope: Node | None = None
    sums: tuple[tuple[Node, Node], ...] = ()
    totals: tuple[Node, ...] = ()

    @property
    def nodes(self) -> list[Node]:
        """-(dE/dr) / r, the sums of the first and second atoms in turn, and the totals."""
        force = -(self.slope or ZERO) / DISTANCE
        return [force, *(node for both in self.sums for node in both), *self.totals]


@dataclass(frozen=True)
class Pass:
    """Equal passes share a kernel.

    Attributes:
        own: What each atom adds to its force and then to each total, or nothing.
        far: A node that is not zero for pairs that are far apart, and a cheaper `pair` for those.
    """

    columns: tuple[Columns, ...]
    numbers: Numbers
    with_excluded: bool
    pair: OfPair
    own: tuple[Node, ...] = ()
    far: tuple[Node, OfPair] | None = None

    @property
    def tables(self) -> dict[str, tuple[str, int]]:
        """For each table, its input and where it starts in that. Most are in `numbers`."""
        nodes = ordered([*self.pair.nodes, *self.own])
        tables = {node.value[0]: (node.value[0], 0) for node in nodes if node.operation == "lookup"}
        return tables | {name: ("numbers", start) for name, start in self.numbers.tables}

    @functools.cached_property
    def kernel(self) -> GeneralPairKernel:
        return _kernel(self, SHORT_ON_HOST if _simt.backend() == "host" else SHORT)

    def plain(
        self, pairs: ListedPairs, atoms: int, inputs: Mapping[str, mx.array], virial: bool
    ) -> GeneralSums:
        """What the kernel gives."""
        i, j, d, excluded = pairs
        tables = {name: inputs[k].reshape(-1)[start:] for name, (k, start) in self.tables.items()}
        own = {INDEX.value: mx.arange(atoms, dtype=mx.float32)}
        for name, variables, _ in self.columns:
            own |= {node.value: inputs[name][:, k] for k, node in enumerate(variables) if node}
        values = own | {name: inputs["numbers"][place] for name, place in self.numbers.variables}
        for side, atom in ("1", i), ("2", j):
            values |= {side + name[1:]: column[atom] for name, column in own.items()}
        values |= {DISTANCE.value: mx.linalg.norm(d, axis=1), EXCLUDED.value: excluded * 1.0}
        force, *terms = evaluate(self.pair.nodes, values, tables)
        dropped = excluded & (not self.with_excluded)
        force, *terms = (mx.where(dropped, 0, term) for term in (force, *terms))
        on_j, zero = d * force[:, None], mx.zeros(atoms)
        cut = 2 * len(self.pair.sums)
        added = [(-on_j[:, k], on_j[:, k]) for k in range(3 if self.pair.slope else 0)]
        added += zip(terms[:cut:2], terms[1:cut:2], strict=True)
        columns = [zero.at[i].add(first).at[j].add(second) for first, second in added]
        totals = [zero.at[i].add(term) for term in terms[cut:]]
        if self.own:
            of_atoms = evaluate(self.own, values, tables)
            columns[:3] = (a + b for a, b in zip(columns[:3], of_atoms[:3], strict=True))
            totals = [a + b for a, b in zip(totals, of_atoms[3:], strict=True)]
        tensor = sum_of_outer(d, on_j) if virial else None
        return GeneralSums(_planes(columns), _planes(totals), tensor, None)


def _planes(columns: list[mx.array]) -> tuple[mx.array, ...]:
    padded = columns + [0 * column for column in columns[:1]] * (-len(columns) % 4)
    return tuple(mx.stack(padded[k : k + 4], axis=1) for k in range(0, len(padded), 4))


@functools.lru_cache(256)
def _kernel(one: Pass, short: int) -> GeneralPairKernel:
    roots = one.pair.nodes
    count = len(roots)
    if one.far:
        roots += [*one.far[1].nodes, one.far[0]]
    values, roots = hoisted(with_few_divisions(roots))
    tables = {name: f"in.{source} + {start}" for name, (source, start) in one.tables.items()}
    totals = [f"out.totals[{k}]" for k in range(len(one.pair.totals))]
    sums = [f"out.{side}[{k}]" for k in range(len(one.pair.sums)) for side in "ij"]
    inputs = {
        DISTANCE.value: "r2 * inverse",
        INVERSE.value: "inverse",
        SQUARE.value: "r2",
        EXCLUDED.value: "where(excluded, vfloat(1.f), vfloat(0.f))",
    }
    for k in range(len(values)):
        inputs |= {f"1 {k}": f"i[{k}]", f"2 {k}": f"j[{k}]"}

    def assigning(nodes: list[Node]) -> str:
        return statements(dict(zip(["force", *sums, *totals], nodes, strict=True)), inputs, tables)

    body = assigning(roots[:count])
    if one.far:  # most of all pairs are, and the lanes of a tile are mostly so together
        test = statements({"apart": roots[-1]}, inputs, tables)
        body = (
            f"vfloat apart;\n{test}if (all(apart != 0.f)) {assigning(roots[count:-1])}else {body}"
        )
    places = [f"values[{k}]" for k in range(len(values))]
    source = f"""{FUNCTIONS_HEADER}
FN void atom_values(Atom atom, Inputs in, LOCAL vfloat* values) {{
{_for_an_atom(one, places, values, tables)}}}
FN vfloat pair_terms(vfloat r2, vbool excluded, const LOCAL float* i, const LOCAL vfloat* j,
                     Inputs in, LOCAL Terms& out) {{
const vfloat inverse = rsqrt(r2 + 1e-30f);  // so that two atoms in one place are no distance apart
vfloat force;
{body}return force;
}}
"""
    if one.own:
        places = [f"out.force.{axis}" for axis in "xyz"] + totals
        source += f"""FN void own_terms(Atom atom, Inputs in, LOCAL OwnTerms& out) {{
{_for_an_atom(one, places, one.own, tables)}}}
"""
    return GeneralPairKernel(
        source,
        len(values),
        sums=len(one.pair.sums),
        totals=len(one.pair.totals),
        forces=one.pair.slope is not None,
        own_terms=bool(one.own),
        with_excluded=one.with_excluded,
        unroll=len(ordered(roots)) <= short,
    )


def _for_an_atom(
    one: Pass, places: Sequence[str], nodes: Sequence[Node], tables: Mapping[str, str]
) -> str:
    """Statements that load the rows which these nodes read, and assign each to its place."""
    read, loads = set(variables_of(nodes)), {}
    inputs = {name: f"in.numbers[{place}]" for name, place in one.numbers.variables}
    inputs[INDEX.value] = "to_float(atom.index)"
    for name, variables, by_slot in one.columns:
        index = f"atom.{'slot' if by_slot else 'index'} * {-(-len(variables) // 4)}"
        for k, node in enumerate(variables):
            if node and node.value in read:
                row = f"{name}_{k // 4}"
                loads[row] = f"const vrow {row} = gather_rows(in.{name}, {index} + {k // 4});\n"
                inputs[node.value] = f"{row}.{'xyzw'[k % 4]}"
    outputs = dict(zip(places, nodes, strict=True))
    return "".join(loads.values()) + statements(outputs, inputs, tables)

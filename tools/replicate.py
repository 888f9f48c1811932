"""Tile a periodic system into a larger one, for benchmarks.

It uses public names only, as `benchmark.py compare` runs it with another checkout's packages.
"""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from mlx_md.dispersion import dispersion_coefficient
from mlx_md.system import MixedLennardJones, System


def replicate(
    system: System, positions: np.ndarray, counts: tuple[int, int, int]
) -> tuple[System, np.ndarray]:
    """`counts` copies along the box vectors, one after another. Molecules must be whole.

    An explicit PME grid grows with the box.
    """
    if len(counts) != 3 or any(count < 1 or count != int(count) for count in counts):
        raise ValueError(f"expected three positive whole numbers of copies, not {counts}")
    if np.shape(positions) != (system.atoms, 3):
        raise ValueError(f"expected positions of shape {(system.atoms, 3)}")
    copies = int(np.prod(counts))

    def tiled(values: Any, step: int = 0) -> Any:
        """The rows once for each copy; indices go up by `step` from one copy to the next."""
        return np.concatenate([values + k * step if step else values for k in range(copies)])

    def tiled_fields(record: Any, **steps: int) -> Any:
        values = {field.name: getattr(record, field.name) for field in fields(record)}
        arrays = {name: v for name, v in values.items() if isinstance(v, np.ndarray)}
        return replace(record, **{name: tiled(v, steps.get(name, 0)) for name, v in arrays.items()})

    old, atoms = system.nonbonded, system.atoms
    lj = old.lennard_jones
    lj = (
        tiled_fields(lj)
        if isinstance(lj, MixedLennardJones)
        else replace(lj, types=tiled(lj.types))
    )
    # The average over pairs with i <= j is not quite proportional to the square of the count.
    before, after = (
        dispersion_coefficient(x, old.cutoff, old.switch) for x in (old.lennard_jones, lj)
    )
    # `benchmark.py compare` also runs this on other checkouts, so it goes by the fields at hand.
    grids = {name: value for name, value in vars(old).items() if name.endswith("grid") and value}
    nonbonded = replace(
        old,
        charges=tiled(old.charges),
        lennard_jones=lj,
        exclusions=tiled(old.exclusions, atoms),
        dispersion=old.dispersion * (after / before if before else copies**2),
        **{name: tuple(np.multiply(grid, counts).tolist()) for name, grid in grids.items()},
    )
    topology = system.topology
    if topology is not None:
        residues, chains = len(topology.residue_names), len(topology.chain_ids)
        topology = tiled_fields(
            topology, atom_residues=residues, residue_chains=chains, bonds=atoms
        )
    larger = replace(
        system,
        masses=tiled(system.masses),
        box=system.box * np.array(counts)[:, None],
        nonbonded=nonbonded,
        constraint_pairs=tiled(system.constraint_pairs, atoms),
        constraint_lengths=tiled(system.constraint_lengths),
        molecules=tiled(system.molecules, int(system.molecules.max()) + 1),
        topology=topology,
        **{name: tiled_fields(table, atoms=atoms) for name, table in system.tables.items()},
    )
    shifts = np.indices(counts).reshape(3, -1).T @ system.box
    return larger, (shifts[:, None] + np.asarray(positions, np.float64)).reshape(-1, 3)

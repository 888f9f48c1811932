"""The radial distribution function of a warm fcc crystal, averaged over frames."""

import itertools

import mlx.core as mx
import numpy as np

import mlx_neighbor

CUTOFF, BINS, FRAMES, CELLS = 2.0, 100, 10, 6

corners = np.array(list(itertools.product(range(CELLS), repeat=3)))
basis = np.array([[0, 0, 0], [0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0]])
sites = (corners[:, None] + basis).reshape(-1, 3)
box = mx.array([float(CELLS)] * 3)

rng = np.random.default_rng(0)
counts = mx.zeros(BINS, mx.int32)
for _ in range(FRAMES):
    positions = mx.array(sites + rng.normal(scale=0.02, size=sites.shape))
    pairs = mlx_neighbor.find_pairs(positions, CUTOFF, box, half=True)
    bins = (pairs.distances(positions, box) * (BINS / CUTOFF)).astype(mx.int32)
    counts = counts.at[mx.minimum(bins, BINS - 1)].add(1)

edges = np.linspace(0, CUTOFF, BINS + 1)
r = (edges[1:] + edges[:-1]) / 2
neighbors = 2 * np.array(counts) / (FRAMES * len(sites))  # of one atom, in each shell
g = neighbors / (len(sites) / CELLS**3 * 4 / 3 * np.pi * np.diff(edges**3))
coordination = neighbors[r < 0.85].sum()
print(f"highest peak at r = {r[g.argmax()]:.2f}, with {coordination:.1f} neighbors")

"""The bonded terms and the virtual sites, on a small case with every kind of each."""

import mlx.core as mx
import numpy as np

from ... import _simt
from ..._simt.route import Comparison
from ...forces.bonded.force import Bonded
from ...forces.virtual_sites.sites import Sites
from .sample_molecule import sample_system


def compare_bonded() -> Comparison:
    system, positions, corrections = sample_system()
    fused = _simt.to_host(Bonded(system, 3.0, kernels=True).compute(positions, corrections))
    with mx.stream(mx.cpu):
        plain = _simt.to_host(Bonded(system, 3.0, kernels=False).compute(positions, corrections))
    energy, expected = (result[:, 3].sum(dtype=np.float64) for result in (fused, plain))
    return {
        "bonded forces": (_simt.disagreement(fused[:, :3], plain[:, :3]), 2e-5),
        "bonded energy": (float(abs(energy - expected) / np.abs(plain[:, 3]).sum()), 2e-6),
    }


def compare_sites() -> Comparison:
    system, positions, corrections = sample_system()
    forces = _simt.to_device(np.random.default_rng(0).normal(size=positions.shape))
    placed, spread = [], []
    for kernels in (True, False):
        with mx.stream(mx.default_device() if kernels else mx.cpu):
            sites = Sites(system, kernels)
            coarse, fine = map(_simt.to_host, sites.place(positions, corrections))
            placed.append(coarse.astype(np.float64) + fine)
            spread.append(_simt.to_host(sites.spread(positions, corrections, forces)))
    return {
        "virtual site positions": (_simt.disagreement(*placed), 1e-7),
        "virtual site forces": (_simt.disagreement(*spread), 1e-5),
    }

"""The bonded terms and the virtual sites, on a small case with every kind of each."""

import functools
from collections.abc import Callable

import mlx.core as mx
import numpy as np

from ... import _simt
from ..._simt.route import Comparison
from ...forces.bonded.force import Bonded, Evaluate, FusedBonded
from ...forces.bonded.forms import FORMS, Kinds
from ...forces.bonded.plain import PlainBonded
from ...forces.virtual_sites.sites import Sites
from ...terms import Table
from .sample_molecule import sample_system, sample_terms

ALPHA = 3.0


def compare_bonded() -> Comparison:
    """The kernel of a system that has none of the rarer forms."""
    system = sample_system()[0]
    return _compare("bonded", lambda kernels: Bonded(system, ALPHA, kernels).compute)


def compare_periodic() -> Comparison:
    """In a box so small that many terms cross it."""
    system = sample_system()[0]
    box = _simt.to_device([[0.5, 0, 0], [0.125, 0.625, 0], [-0.125, 0.25, 0.75]])

    def build(kernels: bool) -> Evaluate:
        compute = Bonded(system, ALPHA, kernels).compute
        return lambda positions, corrections: compute(positions, corrections, box)

    return _compare("periodic bonded", build)


PERIODIC_ROUTE = _simt.Route("mlx-md", compare_periodic)


@functools.cache
def forms_route(forms: Kinds) -> _simt.Route:
    return _simt.Route("mlx-md", functools.partial(compare_forms, forms))


def compare_forms(forms: Kinds) -> Comparison:
    """Each of these forms by itself, in the kernel that has them all."""
    comparison: dict[str, tuple[float, float]] = {}
    for kind in forms:
        build = functools.partial(_alone, sample_terms(kind), forms)
        comparison |= _compare(f"{FORMS[kind].name.replace('_', ' ')}:", build)
    return comparison


def _alone(table: Table, forms: Kinds, kernels: bool) -> Evaluate:
    return FusedBonded([table], ALPHA, forms) if kernels else PlainBonded([table], ALPHA)


def _compare(name: str, build: Callable[[bool], Evaluate]) -> Comparison:
    _, positions, corrections = sample_system()
    fused = _simt.to_host(build(True)(positions, corrections))
    with mx.stream(mx.cpu):
        plain = _simt.to_host(build(False)(positions, corrections))
    energy, expected = (result[:, 3].sum(dtype=np.float64) for result in (fused, plain))
    return {
        f"{name} forces": (_simt.disagreement(fused[:, :3], plain[:, :3]), 2e-5),
        f"{name} energy": (float(abs(energy - expected) / np.abs(plain[:, 3]).sum()), 2e-6),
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

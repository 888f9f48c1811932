"""OpenMM's CustomGBForce and GBSAOBCForce."""

import math
from typing import Any

from ...forces.implicit.description import OVER, CustomGBForce
from ...forces.implicit.models import generalized_born
from .custom_nonbonded import over_pairs, reach_of
from .reading import plain, read_table

# In the order of `OVER`.
COMPUTATIONS = ("SingleParticle", "ParticlePair", "ParticlePairNoExclusions")


def read_custom_gb(force: Any, name: str) -> CustomGBForce:
    over = {getattr(force, kind): word for kind, word in zip(COMPUTATIONS, OVER, strict=True)}
    computed = map(force.getComputedValueParameters, range(force.getNumComputedValues()))
    energies = map(force.getEnergyTermParameters, range(force.getNumEnergyTerms()))
    return CustomGBForce(
        [(value, text, over[kind]) for value, text, kind in computed],
        [(text, over[kind]) for text, kind in energies],
        name=name,
        **over_pairs(force),
    )


def read_gbsa_obc(force: Any, name: str) -> CustomGBForce:
    values = read_table(force.getParticleParameters, force.getNumParticles(), 3)
    inside, outside = force.getSoluteDielectric(), force.getSolventDielectric()
    if not (inside and outside):  # OpenMM then leaves only the surface term
        inside = outside = math.inf
    return generalized_born(
        "OBC2",
        dict(zip(("charge", "radius", "scale"), values.T, strict=True)),
        solute_permittivity=inside,
        solvent_permittivity=outside,
        surface_tension=plain(force.getSurfaceAreaEnergy()),
        name=name,
        **reach_of(force),
    )

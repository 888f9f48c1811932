"""OpenMM's virtual sites as tables."""

from typing import Any

import numpy as np

from ...terms import FrameSites, OffsetSites
from .reading import UnsupportedError, plain


def read_sites(system: Any) -> tuple[OffsetSites, FrameSites]:
    offsets: list[tuple[Any, ...]] = []
    local: list[tuple[Any, ...]] = []
    for atom in filter(system.isVirtualSite, range(system.getNumParticles())):
        site = system.getVirtualSite(atom)
        kind = type(site).__name__
        parents = [*map(site.getParticle, range(site.getNumParticles()))]
        label = f"{kind} (particle {atom}) is not supported"
        if kind in ("TwoParticleAverageSite", "ThreeParticleAverageSite"):
            weights = [*map(site.getWeight, range(len(parents)))]
            # Such a site would move when its molecule is wrapped into the box.
            if abs(sum(weights) - 1) > 1e-6:
                raise UnsupportedError(f"{label} with weights that sum to {sum(weights)}, not 1")
            offsets.append(([atom, *parents, parents[0]][:4], [*weights[1:], 0, 0][:3]))
        elif kind == "OutOfPlaneSite":
            weights = [site.getWeight12(), site.getWeight13(), site.getWeightCross()]
            offsets.append(([atom, *parents], weights))
        elif kind == "LocalCoordinatesSite":
            weights = [site.getOriginWeights(), site.getXWeights(), site.getYWeights()]
            local.append(([atom, *parents], weights, plain(site.getLocalPosition())))
        else:
            # OpenMM's wrapper hands over other kinds as the base class, without their name.
            raise UnsupportedError(
                f"{label} unless it is an average, out-of-plane or local-coordinates site, "
                "which rules out SymmetrySite"
            )
    width = max((len(atoms) for atoms, _, _ in local), default=0)
    for index, (atoms, weights, position) in enumerate(local):
        padding = (0, width - len(atoms))
        local[index] = np.pad(atoms, padding, "edge"), np.pad(weights, [(0, 0), padding]), position
    return OffsetSites(*_columns(offsets)), FrameSites(*_columns(local))


def _columns(sites: list[tuple[Any, ...]]) -> list[Any]:
    return [np.array(column) for column in zip(*sites, strict=True)]

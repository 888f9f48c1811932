"""A NonbondedForce that is not periodic, in a system that is.

That is what a restraint with `periodicdistance` makes of a molecule in vacuum or implicit solvent.
Our own pair kernel takes images wherever there is a box, but a custom force need not.
"""

import math
from typing import Any

import openmm

from ..files.from_openmm.reading import plain, refusal
from ..model.units import COULOMB

WELL = "4*epsilon*((sigma/r)^12-(sigma/r)^6)"


def as_custom_forces(force: Any) -> tuple[Any, Any]:
    """One for the pairs and one for the exceptions, in the same force group."""
    if force.getNumParticleParameterOffsets() or force.getNumExceptionParameterOffsets():
        raise refusal(force, "with offsets and no periodic method, beside a periodic force")
    cutoff, well, coulomb = math.inf, WELL, "1/r"
    if force.getNonbondedMethod() == force.CutoffNonPeriodic:
        cutoff, outside = plain(force.getCutoffDistance()), force.getReactionFieldDielectric()
        slope = (outside - 1) / (2 * outside + 1) / cutoff**3
        coulomb = f"1/r+({slope!r})*r^2-({1 / cutoff + slope * cutoff**2!r})"
        if force.getUseSwitchingFunction():
            start = plain(force.getSwitchingDistance())
            x = f"(max(r-{start!r}, 0)/{cutoff - start!r})"
            well += f"*(1-10*{x}^3+15*{x}^4-6*{x}^5)"
    pairs = openmm.CustomNonbondedForce(
        f"{COULOMB!r}*q1*q2*({coulomb})+{well}; sigma=(s1+s2)/2; epsilon=sqrt(e1*e2)"
    )
    exceptions = openmm.CustomBondForce(f"{COULOMB!r}*qq/r+{WELL}")
    if cutoff < math.inf:
        pairs.setNonbondedMethod(pairs.CutoffNonPeriodic)
        pairs.setCutoffDistance(cutoff)
    for of_atom, of_pair in ("q", "qq"), ("s", "sigma"), ("e", "epsilon"):
        pairs.addPerParticleParameter(of_atom)
        exceptions.addPerBondParameter(of_pair)
    scale = int(force.getIncludeDirectSpace())
    for atom in range(force.getNumParticles()):
        pairs.addParticle([scale * plain(value) for value in force.getParticleParameters(atom)])
    for k in range(force.getNumExceptions()):
        first, second, product, sigma, epsilon = map(plain, force.getExceptionParameters(k))
        pairs.addExclusion(first, second)
        if scale and (product or epsilon):
            exceptions.addBond(first, second, [product, sigma, epsilon])
    for each in pairs, exceptions:
        each.setForceGroup(force.getForceGroup())
    return pairs, exceptions

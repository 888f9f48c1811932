"""Compares every kernel with the plain-MLX route, on the default device."""

import functools
import platform
from collections.abc import Callable
from importlib import metadata

import mlx.core as mx

import mlx_constraints
import mlx_neighbor
import mlx_pme

from ... import _simt
from ..._simt.route import KERNEL_ERRORS, Comparison
from ...forces.bias import description as bias
from ...forces.bonded.forms import FORMS
from ...forces.expression import checks as expressions
from ...forces.nonbonded import ewald
from . import chain, decoupling, merging, minimizer, molecule, offsets, pairs, restraints, steps
from .building import build_common_kernels

# Of the forces that only some systems have.
FORCE_CHECKS: list[Callable[[], Comparison]] = [
    *(functools.partial(restraints.compare, force) for force in restraints.FORCES),
    *(functools.partial(expressions.compare, sample) for sample in expressions.SAMPLES),
    molecule.compare_periodic,
    ewald.compare,
    *(functools.partial(offsets.compare, slopes) for slopes in (False, True)),
    pairs.compare,
    decoupling.compare,
    bias.compare,
]


def _common_kernels() -> Comparison:
    build_common_kernels()
    return {**molecule.compare_bonded(), **molecule.compare_sites(), **steps.compare_others()}


def _own_kernels() -> Comparison:
    comparison = {**_common_kernels(), **molecule.compare_forms(tuple(FORMS))}
    comparison |= {**minimizer.compare(), **chain.compare(), **merging.compare_on_sample()}
    for compare in FORCE_CHECKS:
        comparison |= compare()
    for label, variant in steps.VARIANTS.items():
        found = {**steps.compare_step(variant), **steps.compare_virial(variant)}
        comparison |= {f"{name} ({label})": result for name, result in found.items()}
    return comparison


_ROUTE = _simt.Route("mlx-md", _common_kernels)

CHECKS: dict[str, Callable[[], Comparison]] = {
    "mlx-neighbor": lambda: mlx_neighbor.self_check(),
    "mlx-pme": lambda: mlx_pme.self_check(),
    "mlx-constraints": lambda: mlx_constraints.self_check(),
    "mlx-md": _own_kernels,
}


def use_kernels() -> bool:
    return mlx_neighbor.route(search=False) == "kernels" and _ROUTE.use_kernels()


def device_name() -> str:
    name, backend = mx.device_info().get("device_name", "unknown"), _simt.backend()
    if backend == "host":
        return f"cpu ({name}, {_simt.host.threads()} threads)"
    return f"gpu ({name}, {'CUDA' if backend == 'cuda' else 'Metal'})"


def report() -> tuple[str, bool]:
    """Text for a bug tracker, and whether every kernel agreed."""
    versions = [f"{name} {_version(name)}" for name in ("mlx", *CHECKS, "numpy")]
    lines = [
        f"device:   {device_name()}",
        f"system:   {platform.platform()}, Python {platform.python_version()}",
        f"versions: {', '.join(versions)}",
    ]
    passed = True
    for package, compare in CHECKS.items():
        lines += ["", package]
        try:
            comparison = compare()
        except KERNEL_ERRORS as error:
            passed = False
            lines.append(f"  FAILED  {error}")
            continue
        for name, (error_found, limit) in comparison.items():
            passed &= error_found <= limit
            verdict = "ok" if error_found <= limit else "FAILED"
            lines.append(f"  {verdict:8}{name:46}error {error_found:.1e}, limit {limit:.0e}")
    verdict = "All kernels agree with plain MLX." if passed else "Some kernels FAILED."
    return "\n".join([*lines, "", verdict]), passed


@functools.cache
def _version(name: str) -> str:
    return next((d.version for d in metadata.distributions(name=name)), "(not installed)")

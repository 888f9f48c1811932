"""One evaluation of the whole sum: by the kernels where they can run, and else in plain MLX."""

import functools

import mlx.core as mx

from .._inputs import readable
from .._laws import COULOMB
from .._plain import Mesh
from .._reciprocal import ReciprocalSum
from .._simt import backend
from .._simt.transforms import placeholder
from . import check, coarse, kernels, pair_lists, plain
from .plain import PlainTerms, Term
from .structures import Coordinates, Found, Settings, Structures


def evaluated(
    settings: Settings, s: Structures, change: Coordinates | None = None, strict: bool = False
) -> Found:
    """The energies and the gradient, or its change. They have no derivatives of their own.

    With `strict` they come with their shares by term.
    """
    s, change = s.constant(), change and Coordinates(*map(mx.stop_gradient, change))
    if not len(s.positions):
        return _filled(mx.array(0.0), s)
    # On the CPU a launch is eager, and so needs values.
    traced_on_cpu = backend() == "host" and not readable(*s[:5], *change or ())
    if not traced_on_cpu:
        reciprocal = _reciprocal(settings, s)
        if _admitted(settings, s, change, reciprocal):
            found = kernels.launch(settings, s, reciprocal, change, strict)
            if reciprocal is not None and not settings.slab:
                return found
            waves = settings.waves(s) if reciprocal is None else None
            rest = _beyond_pairs(settings, PlainTerms(settings, s), waves)
            return plain.together(found, plain.differentiated(rest, s.coordinates, change))
    if not pair_lists.available(s):
        # `mx.vmap` traces only for the shapes. Under `mx.compile`, these raise when evaluated.
        return _filled(placeholder(), s)
    few = traced_on_cpu and settings.law is COULOMB and settings.by_wave_vectors(s)
    return in_plain_mlx(settings, s, change, coarse.serving(settings, s) if few else None)


def without_spare_pairs(settings: Settings, s: Structures) -> Structures:
    """A GPU's kernels can be traced, so a list would only cost the launches that prepare it."""
    if s.pairs is None or backend() == "host":
        return s
    return s._replace(pairs=None) if _admitted(settings, s, None, _reciprocal(settings, s)) else s


def in_plain_mlx(
    settings: Settings, s: Structures, change: Coordinates | None, mesh: Mesh | None = None
) -> Found:
    """The same, with all derivatives. A `mesh` takes the place of the settings' own."""
    terms = PlainTerms(settings, s)
    every = terms.local() | _beyond_pairs(settings, terms, mesh or settings.waves(s))
    return plain.differentiated(every, s.coordinates, change)


def _reciprocal(settings: Settings, s: Structures) -> kernels.Reciprocal:
    return settings.reach if settings.by_wave_vectors(s) else settings.waves(s).mesh


def _admitted(
    settings: Settings, s: Structures, change: Coordinates | None, reciprocal: kernels.Reciprocal
) -> bool:
    return check.route(check.Kind.of(settings.law, change, reciprocal, s.exclusions)).use_kernels()


def _beyond_pairs(
    settings: Settings, terms: PlainTerms, waves: ReciprocalSum | Mesh | None
) -> dict[str, Term]:
    found = {"reciprocal": terms.reciprocal(waves)} if waves else {}
    return found | ({"slab": terms.slab} if settings.slab else {})


def _filled(value: mx.array, s: Structures) -> Found:
    like = functools.partial(mx.broadcast_to, value)
    return Found(like((len(s.boxes),)), Coordinates(*(like(a.shape) for a in s.coordinates)), {})

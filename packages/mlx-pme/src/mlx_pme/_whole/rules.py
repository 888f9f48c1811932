"""The energy and the potential under MLX's transforms.

One evaluation gives the energy with its gradient, and one more the Hessian times a direction. The
Hessian is symmetric, so that serves `mx.vjp` and `mx.jvp` alike. Under `mx.vmap`, the copies
become one batch. Each function here takes the settings, the structures and any further arrays.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx

from .._inputs import readable
from . import routes
from .plain import by_atom, by_structure
from .structures import Coordinates, Settings, Structures, end_to_end, joined

Arrays = Sequence[mx.array]
Rule = Callable[[Structures, Arrays, Arrays], Arrays]


def energies(settings: Settings, s: Structures) -> Arrays:
    """One array, of shape (structures,)."""
    return _as_energies(settings, s, *_evaluated(settings, s))


def potentials(settings: Settings, s: Structures) -> Arrays:
    """One array, of shape (atoms,)."""
    return _with_rules(
        potentials,
        lambda s: [routes.evaluated(settings, s).gradient.charges],
        lambda s, _, given: _along_charges(settings, s, *given),
        lambda s, _, change: [_along(settings, s, *change)[1]],
        settings,
        s,
    )


def _evaluated(settings: Settings, s: Structures) -> Arrays:
    """The energies and the three parts of the gradient, as constants."""

    def forward(s: Structures) -> Arrays:
        found = routes.evaluated(settings, s)
        return [found.energies, *found.gradient]

    return _with_rules(_evaluated, forward, None, None, settings, s.constant())


def _as_energies(settings: Settings, s: Structures, *known: mx.array) -> Arrays:
    """The energies of `_evaluated`, now as a function of the coordinates."""

    def vjp(s: Structures, known: Arrays, given: Arrays) -> Arrays:
        weights, (x, q, boxes) = by_atom(given[0], s), _as_gradient(settings, s, *known[1:])
        return [x * weights[:, None], q * weights, boxes * given[0].reshape(-1, 1, 1)]

    def jvp(s: Structures, known: Arrays, change: Arrays) -> Arrays:
        x, q, boxes = map(mx.multiply, _as_gradient(settings, s, *known[1:]), change)
        return [by_structure(x.sum(axis=1) + q, s) + boxes.sum(axis=(1, 2))]

    return _with_rules(_as_energies, lambda _, *known: known[:1], vjp, jvp, settings, s, *known)


def _as_gradient(settings: Settings, s: Structures, *known: mx.array) -> Arrays:
    """The same for its gradient."""

    def rule(s: Structures, _: Arrays, direction: Arrays) -> Arrays:
        return _along(settings, s, *direction[:3])

    return _with_rules(_as_gradient, lambda _, *known: known, rule, rule, settings, s, *known)


def _along(settings: Settings, s: Structures, *direction: mx.array) -> Arrays:
    """The Hessian times a direction. Its own derivatives by the coordinates are plain MLX's."""

    def third(s: Structures, first: Arrays, second: Arrays) -> Arrays:
        if not readable(*s):
            raise ValueError("so high a derivative cannot be taken under mx.compile or vmap")

        def along_first(*z: mx.array) -> Arrays:
            return list(routes.in_plain_mlx(settings, s.at(z), Coordinates(*first)).gradient)

        slopes: Arrays = mx.vjp(along_first, list(s.coordinates), list(second))[1]
        return slopes

    def jvp(s: Structures, direction: Arrays, change: Arrays) -> Arrays:
        return [*map(mx.add, third(s, direction, change[:3]), _along(settings, s, *change[3:]))]

    return _with_rules(
        _along,
        lambda s, *u: routes.evaluated(settings, s, Coordinates(*u)).gradient,
        lambda s, direction, given: [*third(s, direction, given), *_along(settings, s, *given)],
        jvp,
        settings,
        s,
        *direction,
    )


def _along_charges(settings: Settings, s: Structures, direction: mx.array) -> Arrays:
    """`_along` a direction in the charges alone, whose derivatives the kernels can give too.

    The Hessian is quadratic in the charges, so its central difference along them is exact.
    """

    def forward(s: Structures, c: mx.array) -> Arrays:
        change = Coordinates(mx.zeros_like(s.positions), c, mx.zeros_like(s.boxes))
        return routes.evaluated(settings, s, change).gradient

    def third(s: Structures, c: mx.array, second: Arrays) -> tuple[Arrays, mx.array]:
        """The difference, and the mean of the parts by charge, which are linear."""
        # In each structure the step is as large as the charges, so that neither loses its digits.
        sizes = [by_structure(mx.stop_gradient(mx.abs(v)), s) for v in (s.charges, c)]
        step = mx.where(sizes[0] > 0, sizes[0], 1) / mx.where(sizes[1] > 0, sizes[1], 1)
        own = by_atom(step, s)
        up, down = (
            _along(settings, s._replace(charges=s.charges + sign * own * c), *second)
            for sign in (1, -1)
        )
        steps = own[:, None], own, step.reshape(-1, 1, 1)
        difference = [(a - b) / (2 * h) for a, b, h in zip(up, down, steps, strict=True)]
        return difference, (up[1] + down[1]) / 2

    def vjp(s: Structures, direction: Arrays, given: Arrays) -> Arrays:
        by_coordinates, by_direction = third(s, direction[0], given)
        return [*by_coordinates, by_direction]

    def jvp(s: Structures, direction: Arrays, change: Arrays) -> Arrays:
        moved = third(s, direction[0], change[:3])[0]
        return [*map(mx.add, moved, _along_charges(settings, s, change[3]))]

    return _with_rules(_along_charges, forward, vjp, jvp, settings, s, direction)


def _with_rules(
    itself: Callable[..., Arrays],
    forward: Callable[..., Arrays],
    vjp: Rule | None,
    jvp: Rule | None,
    settings: Settings,
    s: Structures,
    *more: mx.array,
) -> Arrays:
    """`forward(s, *more)`. A rule takes those two, and then the cotangents or the tangents.

    Tangents, and the results of `vjp`, are for the coordinates and then for `more`, unless those
    are constants. Every array counts atoms or structures along its first axis.
    """
    floats = 3 + len(more)
    present = [array is not None for array in s[3:]]

    def unpacked(given: Sequence[Any]) -> tuple[Any, list[Any]]:
        indices = iter(given[floats:])
        rest = [next(indices) if there else None for there in present]
        return Structures(*given[:3], *rest), list(given[3:floats])

    def called(*given: mx.array) -> tuple[mx.array, ...]:
        s, more = unpacked(given)
        return tuple(forward(s, *more))

    def backwards(rule: Rule, given: Arrays, cotangents: Any, _: Any) -> tuple[mx.array, ...]:
        listed = [cotangents] if isinstance(cotangents, mx.array) else cotangents
        slopes = rule(*unpacked(given), listed)
        return (*slopes, *map(mx.zeros_like, given[len(slopes) :]))

    def forwards(
        rule: Rule, given: Arrays, tangents: Sequence[mx.array | None]
    ) -> tuple[mx.array, ...]:
        pairs = zip(given[:floats], tangents, strict=False)
        return tuple(
            rule(*unpacked(given), [mx.zeros_like(a) if t is None else t for a, t in pairs])
        )

    def mapped(given: Arrays, axes: Sequence[int | None]) -> tuple[Arrays, Sequence[int]]:
        copies = next(a.shape[k] for a, k in zip(given, axes, strict=True) if k is not None)
        (s, more), (own_axes, more_axes) = unpacked(given), unpacked(axes)
        more = [end_to_end(a, k, copies) for a, k in zip(more, more_axes, strict=True)]
        found = itself(settings, joined(s, own_axes, copies), *more)
        stacks = tuple(a.reshape(copies, len(a) // copies, *a.shape[1:]) for a in found)
        return stacks, (0,) * len(stacks)

    function: Any = mx.custom_function(called)
    if vjp and jvp:
        function.vjp(functools.partial(backwards, vjp))
        function.jvp(functools.partial(forwards, jvp))
    function.vmap(mapped)
    found: Arrays = function(*s[:3], *more, *(array for array in s[3:] if array is not None))
    return found

"""How the Lennard-Jones energy is brought to its cutoff, for each of its powers r^-n."""

from typing import Any, NamedTuple

SWITCHES = ("switch", "gromacs-force-switch", "charmm-force-switch")
MODIFIERS = ("none", "shift", *SWITCHES)


class Modifier(NamedTuple):
    """One of `MODIFIERS`, which acts from `start` to `cutoff`, in nm.

    Below `start` it lowers r^-n by a constant, so there the forces are those of the plain terms.
    Without a switch, `start` is the cutoff.
    """

    kind: str
    start: float
    cutoff: float

    @classmethod
    def of(cls, kind: str | None, switch: float | None, cutoff: float) -> "Modifier":
        """A `kind` of None is the potential switch if there is a `switch`, and otherwise none."""
        kind = kind or ("none" if switch is None else "switch")
        if kind not in MODIFIERS:
            choices = ", ".join(MODIFIERS)
            raise ValueError(f"the Lennard-Jones modifier must be one of {choices}, not {kind!r}")
        if switch is None:
            if kind in SWITCHES:
                raise ValueError(f"the modifier {kind} needs a distance at which to start: switch")
            return cls(kind, float(cutoff), float(cutoff))
        if kind not in SWITCHES:
            raise ValueError(f"the modifier {kind} takes no switching distance")
        if not 0 <= switch < cutoff:
            raise ValueError(f"switching must start below the cutoff, not at {switch} nm")
        cutoff, switch = float(cutoff), float(switch)
        if kind == "charmm-force-switch" and not switch:
            raise ValueError("CHARMM's force switch must start at a distance above zero")
        return cls(kind, switch, cutoff)

    def shift(self, n: int) -> float:
        """The constant by which r^-n is lowered below `start`."""
        if self.kind == "shift":
            return self.cutoff**-n
        if self.kind == "gromacs-force-switch":
            (a, b), width = self.added_force(n), self.cutoff - self.start
            return self.cutoff**-n - a / 3 * width**3 - b / 4 * width**4
        if self.kind == "charmm-force-switch":
            return float((self.start * self.cutoff) ** (-n / 2))
        return 0.0

    def added_force(self, n: int) -> tuple[float, float]:
        """a and b of GROMACS's force switch, which adds a x² + b x³ to the force at x past `start`.

        The force and its slope then reach zero at the cutoff (the GROMACS reference manual,
        "Modified non-bonded interactions").
        """
        start, cutoff, width = self.start, self.cutoff, self.cutoff - self.start
        a = -n * ((n + 4) * cutoff - (n + 1) * start) / (cutoff ** (n + 2) * width**2)
        b = n * ((n + 3) * cutoff - (n + 1) * start) / (cutoff ** (n + 2) * width**3)
        return a, b

    def outer_factor(self, n: int) -> float:
        """k of CHARMM's force switch, which past `start` has k (r^-n/2 - cutoff^-n/2)² for r^-n.

        Steinbach and Brooks, J. Comput. Chem. 15, 667 (1994).
        """
        return float(1 / (1 - (self.start / self.cutoff) ** (n / 2)))

    def switched(self, n: int, r: Any) -> Any:
        """What takes the place of r^-n from `start` to the cutoff. `r` is a NumPy or MLX array."""
        x = r - self.start
        if self.kind == "gromacs-force-switch":
            a, b = self.added_force(n)
            return r**-n - x * x * x * (a / 3 + b / 4 * x) - self.shift(n)
        if self.kind == "charmm-force-switch":
            return self.outer_factor(n) * (r ** (-n / 2) - self.cutoff ** (-n / 2)) ** 2
        x = x / (self.cutoff - self.start)
        return r**-n * (1 - x * x * x * (10 - x * (15 - 6 * x)))

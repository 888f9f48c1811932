"""OpenMM's CustomIntegrator, translated onto our parts.

`program` reads its computations. `translation` follows them through one step with symbols for
values, and `motion` turns what they do to x and v into parts. `plan` is the resulting step, and
`scheme` keeps it in step with the user's object.
"""

from .program import masks_of
from .scheme import Custom

__all__ = ["Custom", "masks_of"]

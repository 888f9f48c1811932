"""The stage of an mdp file, from Python."""

import secrets

from ..files import Input
from ..files.reading import PathLike
from .header import as_text, describe_run
from .mdp_settings import as_stated, stated_settings
from .minimizing import minimize
from .reference import with_reference
from .settings import RunSettings
from .setup import make_simulation


class Stage:
    """A simulation that is set up as an mdp file says, and as `mlx-md run --mdp` would.

    It writes no files: add reporters to `simulation` for that.

    Args:
        start: What `read_input` returns when it is given `mdp`.
        restraint_reference: Coordinates for the topology's position restraints, as grompp's `-r`.
            By default, those of `start`.
        seed: Of all random numbers. By default the file's, or else one is drawn.

    Attributes:
        simulation: With the integrator, thermostat, barostat, annealing and velocities of the file.
        steps: The length of the dynamics, or zero for a minimization.
        header: The settings in words, with each algorithm that differs from the file's.

    Raises:
        ValueError: For a key that cannot be honoured, with its file and line.
    """

    def __init__(
        self, start: Input, *, restraint_reference: PathLike | None = None, seed: int | None = None
    ) -> None:
        if (mdp := start.mdp) is None:
            raise ValueError("a stage needs an input that was read with an mdp file")
        fields = stated_settings(mdp, {})
        fields["seed"] = fields.get("seed", secrets.randbits(31)) if seed is None else seed
        settings = RunSettings(**fields)
        start, self._settings = as_stated(mdp, start, settings, draws=False)
        if restraint_reference is not None:
            start, _ = with_reference(start, restraint_reference)
        self.simulation = make_simulation(self._settings, start, None)
        self.steps = settings.steps
        self.header = as_text(describe_run(self.simulation, self._settings, start))

    def run(self) -> None:
        """Minimize, or run to the last of the file's steps."""
        if self._settings.minimize:
            minimize(self.simulation, self._settings, 0, lambda _: False)
        self.simulation.run(max(self._settings.last_step - self.simulation.step, 0))

"""A context's checkpoints. As in OpenMM, they hold its state and nothing of its forces."""

import tempfile
from pathlib import Path
from xml.etree.ElementTree import fromstring

import openmm

from ..files import trees
from ..files.checkpoint import read_checkpoint, read_particles
from ..files.from_openmm import UnsupportedError
from ..forces.transfer import as_array
from .runner import Runner


class Refused(UnsupportedError, openmm.OpenMMException):  # type: ignore[misc]
    """A script that falls back on a saved State catches OpenMM's error."""


def create_checkpoint(runner: Runner) -> bytes:
    simulation = runner.simulation()
    step, time = runner.clock
    saved = {
        "offsets": (step - simulation.step, time - simulation.time),
        "parameters": runner.parameters,
        "stepped": runner.stepped,
        "integrator": runner.driver.parameters_xml(),
    }
    with tempfile.TemporaryDirectory() as folder:
        simulation.save_checkpoint(path := Path(folder, "checkpoint"), {"openmm": saved})
        return path.read_bytes()


def load_checkpoint(runner: Runner, data: bytes) -> None:
    """One that is refused changes nothing."""
    if data.startswith(b"OpenMM Binary Checkpoint"):
        raise Refused("OpenMM's own checkpoints are not supported: use saveState and loadState")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "checkpoint")).write_bytes(data)
        try:
            (content, arrays), particles = read_checkpoint(path), read_particles(path)
        except ValueError as error:
            raise Refused(str(error).removeprefix(f"{path}: ")) from None
    if (saved := particles.extra.get("openmm")) is None:
        raise Refused("this checkpoint was not written by mlx_md.openmm")
    if len(particles.positions) != runner.system.atoms:
        raise Refused(
            f"this checkpoint has {len(particles.positions)} atoms, not {runner.system.atoms}"
        )
    if (particles.box is None) != (runner.system.box is None):
        raise Refused("only one of this checkpoint and this system has a periodic box")
    if "integrator" in saved:
        runner.driver.set_parameters_xml(fromstring(saved["integrator"]))
    variables = {
        name: as_array(trees.decode(stored, arrays, None))
        for name, stored in content["variables"].items()
    }
    box = runner.present_box() if particles.box is None else particles.box
    runner.resume(particles.step, runner.asked_seed or content["seed"], variables)
    runner.positions, runner.velocities, runner.box = particles.positions, particles.velocities, box
    runner.parameters |= saved["parameters"]
    runner.clock = particles.step + saved["offsets"][0], particles.time + saved["offsets"][1]
    runner.simulation()
    runner.stepped = saved["stepped"]

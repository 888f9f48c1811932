"""A dense fluid of 32 atoms, small enough to sample, and how to compare replicas of it."""

import itertools

import mlx.core as mx
import numpy as np
import pytest

import mlx_md
from command_line import assert_same_run
from mlx_md import files
from mlx_md.replicas import read_exchanges

openmm = pytest.importorskip("openmm")
app = pytest.importorskip("openmm.app")

ATOMS, EDGE = 32, 1.16


def write_argon(path):
    source, topology, force = openmm.System(), app.Topology(), openmm.NonbondedForce()
    source.setDefaultPeriodicBoxVectors(*EDGE * np.eye(3))
    force.setNonbondedMethod(force.PME)
    force.setCutoffDistance(0.42)
    force.setUseSwitchingFunction(True)
    force.setSwitchingDistance(0.34)
    force.setUseDispersionCorrection(False)
    force.setPMEParameters(3.0, 8, 8, 8)
    chain = topology.addChain()
    for _ in range(ATOMS):
        source.addParticle(39.95)
        force.addParticle(0.0, 0.34, 1.0)
        topology.addAtom("AR", app.element.argon, topology.addResidue("AR", chain))
    source.addForce(force)
    sites = np.array([p for p in itertools.product(range(4), repeat=3) if sum(p) % 2 == 0])
    files.write_prepared(path, files.Input(mlx_md.from_openmm(source, topology), sites * EDGE / 4))


def assert_same_job(folder, other):
    """Each step once in each file, and on the CPU the same bits."""
    for replica in sorted(other.glob("replica-*")):
        assert_same_run(folder / replica.name, replica)
    assert (folder / "completed.json").exists()
    if (other / "exchange.csv").exists():
        assert read_exchanges(folder).steps.tolist() == read_exchanges(other).steps.tolist()
    for name in ("exchange.csv", "completed.json") if mx.default_device() == mx.cpu else ():
        if (other / name).exists():
            assert (folder / name).read_bytes() == (other / name).read_bytes(), name

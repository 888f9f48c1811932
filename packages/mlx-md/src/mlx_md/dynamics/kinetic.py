"""The kinetic energy as one number on the device, in as few launches as can be."""

from pathlib import Path

import mlx.core as mx

from .. import _simt

_MEMBERS = 16
_KERNEL = _simt.Kernel(
    Path(__file__).parent / "kernels" / "kinetic_energy.h", scratch=_MEMBERS, members=_MEMBERS
)
# Atoms to a team. Up to about here a GPU waits for the host, so one slow launch beats two.
ONE_TEAM = 120_000


def kinetic_energy(velocities: mx.array, masses: mx.array, kernels: bool) -> mx.array:
    """In kJ/mol, from (atoms, 4) velocities and (atoms, 1) masses."""
    if not kernels:
        return (masses * mx.square(velocities[:, :3])).sum() / 2
    atoms = len(masses)
    is_host_bound = _simt.backend() != "host" and not _simt.is_recording()
    share = atoms if atoms <= ONE_TEAM and is_host_bound else 4096
    teams = -(-atoms // share)
    (energies,) = _KERNEL(
        teams, velocities=velocities, masses=masses, energies=(teams,), atoms=atoms, share=share
    )
    return energies.reshape(()) if teams == 1 else energies.sum()

"""The commands that give energies: of one configuration, and of each frame of a trajectory."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from ..dynamics.integrators import Verlet
from ..files.boxes import box_to_simulate
from ..files.coordinates import made_whole
from ..files.frames import Frame, read_frames
from ..files.log import as_line
from ..files.reading import FileError, blame
from ..files.writing import check_new_file, whole_file
from ..jobs.header import as_text, describe_forces
from ..model.box import standard_form, volume_of
from ..model.text import printable
from ..reporting.log_rows import term_columns
from ..reporting.pace import LineTimer
from ..simulation import Simulation
from .comparison import compare_with_openmm
from .console import answer, say
from .input_options import Device, InputOptions, use_device


def energy(
    source: InputOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    forces: Annotated[
        Path | None, typer.Option(metavar="FILE.npy", help="Save the forces, in kJ/mol/nm.")
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Show OpenMM's Reference platform beside it.")
    ] = False,
    device: Device = "auto",
) -> None:
    """Print the potential energy, term by term."""
    use_device(device)
    if forces:
        check_new_file(forces)
    start = source.read()
    if compare and start.openmm_system is None:
        raise FileError(
            source.topology,
            "--compare needs the original topology, as OpenMM cannot read a prepared system; a "
            "run's folder can follow it as the coordinates",
        )
    simulation = Simulation(start.system, Verlet(0.001), start.positions, seed=0)
    terms = simulation.energy_terms()
    if not math.isfinite(total := sum(terms.values())):
        atoms = np.flatnonzero(~np.isfinite(simulation.forces()).all(axis=1))[:8].tolist()
        raise ValueError(f"the energy is not finite: atoms {atoms} (counted from 0) overlap")
    result: dict[str, Any] = {
        "total": total,
        "terms": terms,
        "atoms": start.system.atoms,
        "device": simulation.device,
        "route": simulation.route,
        "pme": _mesh(simulation.long_range),
        "lj_pme": _mesh(simulation.lj_long_range),
    }
    if compare:
        result["comparison"] = compare_with_openmm(start, simulation)
    if forces:
        with whole_file(forces) as stream:
            np.save(stream, simulation.forces())
    if as_json:
        answer(json.dumps(result, indent=2))
        return
    answer(as_text(describe_forces(simulation, start.origin)) + "\n")
    if compare:
        _print_comparison(result["comparison"])
        return
    answer(f"{'':24}{'kJ/mol':>16}")
    for name, value in (terms | {"total": total}).items():
        answer(f"{name:24}{value:16.3f}")


def rerun(
    source: InputOptions,
    trajectory: Annotated[
        Path, typer.Option(metavar="FILE", help="XTC, TRR, DCD, AMBER NetCDF, PDB or GRO.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="A new file, for the energies.")],
    device: Device = "auto",
) -> None:
    """Write the energies of each frame of a trajectory."""
    use_device(device)
    check_new_file(out)
    start, lines, frames = source.read(), LineTimer(), 0
    simulation = Simulation(start.system, Verlet(0.001), start.positions, seed=0)
    say(as_text(describe_forces(simulation, start.origin)) + "\n")
    with whole_file(out) as stream:
        for frames, frame in enumerate(read_frames(trajectory), 1):
            with blame(f"{trajectory}, frame {frame.number}"):
                row = _energies_of(frame, simulation, source.topology)
            stream.write((",".join(row) + "\n").encode() * (frames == 1) + as_line(row.values()))
            if lines.is_due():
                say(f"{frames:,} frames")
        if not frames:
            raise FileError(trajectory, "it has no frames")
    say(f"{printable(str(out))}: the energies of {frames:,} frames")


def _energies_of(frame: Frame, simulation: Simulation, topology: Path) -> dict[str, float | None]:
    """A frame without a box gets the input's, and a system without one ignores the frame's."""
    system, positions, box = simulation.system, frame.positions, None
    if len(positions) != system.atoms:
        raise ValueError(
            f"it has {len(positions):,} atoms, but {topology} has {system.atoms:,}; energies need "
            "all atoms, so a run must not be given --save"
        )
    saved_box = system.box if frame.box is None else frame.box
    positions = made_whole(system, positions, saved_box, topology)
    if system.box is not None and saved_box is not None:
        cell, rotation = standard_form(saved_box)
        positions, box = positions @ rotation, box_to_simulate(cell, system.cutoff)
    simulation.set_positions(positions, box)
    if not math.isfinite(potential := simulation.potential_energy()):
        raise ValueError("the energy is not finite, as atoms overlap")
    row = {"frame": frame.number, "time_ps": frame.time, "potential_kj_mol": potential}
    return row | term_columns(simulation) | {"volume_nm3": None if box is None else volume_of(box)}


def _mesh(pme: Any) -> dict[str, Any] | None:
    return pme and {"alpha": float(pme.alpha), "grid": [int(size) for size in pme.grid]}


def _print_comparison(comparison: dict[str, Any]) -> None:
    answer(f"{'kJ/mol':40}{'mlx-md':>14}{'OpenMM':>14}{'difference':>12}")
    for name, both in (comparison["terms"] | {"total": comparison["total"]}).items():
        ours, theirs = both["mlx_md"], both["openmm"]
        answer(f"{name:40}{ours:14.3f}{theirs:14.3f}{ours - theirs:12.3f}")
    lines = {
        "energy error": "{relative_energy_error:.1e} of the summed magnitudes of the terms",
        "force error": "{relative_rms_force_error:.1e} relative RMS",
        "worst atom": "{worst_atom} (counted from 0), off by {worst_force_error:.3g} of "
        "{worst_atom_force:.0f} kJ/mol/nm",
    }
    answer("\n" + as_text(lines).format(**comparison))

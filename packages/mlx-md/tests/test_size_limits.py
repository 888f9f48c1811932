"""A system that is too large is refused before its files are parsed."""

import openmm
import pytest

import input_samples as samples
from mlx_md import files
from mlx_md.files import limits
from mlx_md.files.formats import identify

WRITERS = {
    "pdb": samples.pdb,
    "models": lambda: samples.pdb().replace("END", "ENDMDL") * 3,
    "mmcif": samples.mmcif,
    "gro": samples.gro,
    "prmtop": samples.prmtop,
    "psf": samples.psf,
    "amber restart": samples.amber_restart,
    "crd": samples.charmm_crd,
    "charmm restart": samples.charmm_restart,
    "system": lambda: openmm.XmlSerializer.serialize(samples.openmm_system()),
}


@pytest.mark.parametrize("name", [*WRITERS, "prepared", "state"])
def test_every_format_is_counted_exactly(name, tmp_path, monkeypatch):
    path = tmp_path / "file"
    if name == "prepared":
        pdb = samples.save(tmp_path, "a.pdb", samples.pdb())
        files.write_prepared(path, files.read_input(pdb, forcefield="tip3p.xml"))
    elif name == "state":
        files.write_state(path, samples.POSITIONS, samples.VELOCITIES, [2, 2, 2])
    else:
        samples.save(tmp_path, "file", WRITERS[name]())
    monkeypatch.setattr(limits, "_BLOCK", 500)
    monkeypatch.setattr(limits, "device_memory", lambda: 3000 * samples.ATOMS)
    limits.check_file_size(path, identify(path))
    monkeypatch.setattr(limits, "device_memory", lambda: 3000 * samples.ATOMS - 1)
    with pytest.raises(ValueError, match=r"its 81 atoms would take .* enough for 80 atoms"):
        limits.check_file_size(path, identify(path))


def test_the_message_says_how_much_memory_it_would_take(tmp_path):
    top = samples.save(tmp_path, "a.top", samples.TOP)
    gro = samples.save(tmp_path, "a.gro", samples.gro().replace("   81\n", "12000000\n", 1))
    with pytest.raises(ValueError, match=r"12,000,000 atoms would take about 36 GB.*10,000,000"):
        files.read_input(top, gro)


def test_a_topology_is_counted_before_its_molecules_are_built(tmp_path):
    top = samples.save(tmp_path, "a.top", samples.TOP.replace("SOL 27", "SOL 900000000"))
    with pytest.raises(ValueError, match=r"a.top: its 2,700,000,000 atoms"):
        files.read_input(top, samples.save(tmp_path, "a.gro", samples.gro()))

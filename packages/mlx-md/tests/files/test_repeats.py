"""A force field that is applied to two copies of each molecule, against OpenMM on them all."""

import io
import re
from functools import wraps
from pathlib import Path

import numpy as np
import pytest
from openmm import Vec3, app

from input_samples import pdb, save
from mlx_md.files import read_input, structures
from mlx_md.files.checkpoint import fingerprint

VILLIN = Path(app.__file__).parent / "data" / "test.pdb"


def both_ways(monkeypatch, path, **options):
    whole = read_input(path, **options)
    sizes, create = [], app.ForceField.createSystem

    @wraps(create)  # OpenMM reads its signature
    def counting(self, topology, **arguments):
        sizes.append(topology.getNumAtoms())
        return create(self, topology, **arguments)

    monkeypatch.setattr(app.ForceField, "createSystem", counting)
    monkeypatch.setattr(structures, "FEWEST_REPEATED_ATOMS", 1)
    return whole, read_input(path, **options), sizes


@pytest.mark.parametrize(
    ("forcefield", "options"),
    [
        (("amber19/protein.ff19SB.xml", "amber19/opc.xml"), {}),
        (("amber99sbildn.xml", "tip5p.xml"), {"flexible_water": True, "constraints": "allbonds"}),
    ],
)
def test_every_term_is_the_same_and_in_the_same_order(tmp_path, monkeypatch, forcefield, options):
    villin = app.PDBFile(str(VILLIN))
    part = app.Modeller(villin.topology, villin.positions)
    part.delete([r for r in part.topology.residues() if r.name == "HOH"][3:])
    part.addExtraParticles(app.ForceField(*forcefield))
    mixture = app.Modeller(app.Topology(), [])
    for n in range(4):
        mixture.add(part.topology, [p + Vec3(4 * n, 0, 0) * p.unit for p in part.positions])
    text = io.StringIO()
    app.PDBFile.writeFile(mixture.topology, mixture.positions, text)
    path = save(tmp_path, "a.pdb", text.getvalue())
    options |= {"forcefield": forcefield, "box": [16, 5, 5]}
    whole, repeated, (sampled,) = both_ways(monkeypatch, path, **options)
    assert sampled < whole.system.atoms / 2
    assert fingerprint(repeated.system) == fingerprint(whole.system)
    assert np.array_equal(repeated.system.molecules, whole.system.molecules)
    assert np.array_equal(repeated.positions, whole.positions)
    assert repeated.openmm_system.getNumParticles() == whole.system.atoms


def test_a_script_of_the_user_s_sees_every_molecule(tmp_path, monkeypatch):
    script = "<ForceField><Script>sys.setParticleMass(3, 18)</Script></ForceField>"
    forcefield = ["tip3p.xml", save(tmp_path, "heavy.xml", script)]
    _, loaded, _ = both_ways(monkeypatch, save(tmp_path, "a.pdb", pdb()), forcefield=forcefield)
    assert np.flatnonzero(loaded.system.masses == 18).tolist() == [3]


def test_a_residue_without_a_template_is_named_as_in_the_whole(tmp_path, monkeypatch):
    lines = pdb().splitlines()
    path = save(tmp_path, "a.pdb", "\n".join(lines[:33] + lines[34:]))
    with pytest.raises(ValueError, match=r"line 32: No template found for residue 10 ") as whole:
        read_input(path, forcefield="tip3p.xml")
    monkeypatch.setattr(structures, "FEWEST_REPEATED_ATOMS", 1)
    with pytest.raises(ValueError, match=re.escape(str(whole.value))):
        read_input(path, forcefield="tip3p.xml")

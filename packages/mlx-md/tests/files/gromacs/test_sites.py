"""Virtual sites: their places, the parameters that grompp derives and the terms that it drops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from toy_topology import ATOMS, assert_refused, helix, load, read, topology

WITH_SITE = ATOMS.replace("C5 1 0", "V 1 0 0")
A, B, C, D = helix(4)


def unit(vector):
    return vector / np.linalg.norm(vector)


def across(vector, axis):
    return vector - axis * (vector @ axis) / (axis @ axis)


def angle(a, vertex, b):
    return np.degrees(np.arccos(unit(a - vertex) @ unit(b - vertex)))


# The formulas of GROMACS's reference manual.
@pytest.mark.parametrize(
    ("section", "line", "expected"),
    [
        (1, "2 1", B),
        (2, "1 2 1 0.3", 0.7 * A + 0.3 * B),
        (2, "1 2 2 -0.16", A - 0.16 * unit(B - A)),
        (3, "1 2 3 1 0.2 0.3", 0.5 * A + 0.2 * B + 0.3 * C),
        (3, "1 2 3 2 0.2 0.1", A + 0.1 * unit(B - A + 0.2 * (C - B))),
        (3, "1 2 3 3 120 0.2", A - 0.1 * unit(B - A) + 0.03**0.5 * unit(across(C - B, B - A))),
        (3, "1 2 3 4 0.2 0.3 4", 0.5 * A + 0.2 * B + 0.3 * C + 4 * np.cross(B - A, C - A)),
        (4, "1 2 3 4 1 0.2 0.3 0.1", A + 0.1 * unit(B - A + 0.2 * (C - B) + 0.3 * (D - B))),
        (4, "1 2 3 4 2 2 3 0.1", A + 0.1 * unit(np.cross(2 * C - B - A, 3 * D - B - 2 * A))),
        ("n", "1 1 2 3 4", (A + B + C + D) / 4),
        ("n", "3 1 1 4 3", (A + 3 * D) / 4),
    ],
    ids=range(11),
)
def test_each_kind_is_placed(section, line, expected):
    text = topology(f"[ virtual_sites{section} ]\n5 {line}", atoms=WITH_SITE)
    assert_allclose(load(text).positions[4], expected, atol=1e-12)


@pytest.mark.parametrize(
    "line", ["3 ]\n5 1 2 3 4", "3 ]\n5 1 2 3 -4", "4 ]\n5 1 2 3 4 1", "4 ]\n5 1 2 4 3 2"]
)
def test_derived_parameters_put_a_site_at_its_bond_length_and_angles(line):
    x = 1 + np.array([[0, 0, 0], [9, 9, 8], [8, -9, -9], [-9, 7, -9], [-6, -6, 6]]) / 100
    terms = [f"[ virtual_sites{line}", "[ bonds ]"]
    terms += [f"1 {n + 1} 1 {np.linalg.norm(x[n] - x[0])} 1e3" for n in range(1, 5)]
    terms += ["[ angles ]"]
    terms += [
        f"{a + 1} 1 {b + 1} 1 {angle(x[a], x[0], x[b])} 9" for a in range(2, 5) for b in range(1, a)
    ]
    site = load(topology("\n".join(terms), atoms=WITH_SITE), positions=x).positions[4]
    normal = unit(np.cross(x[1] - x[0], x[2] - x[0]))
    mirrored = x[4] - 2 * normal * (normal @ (x[4] - x[0]))
    assert normal @ (x[4] - x[0]) < 0  # the side of the positive function
    assert_allclose(site, mirrored if line.endswith("-4") else x[4], atol=1e-9)


@pytest.mark.parametrize(
    ("site", "rigid", "bonds", "angles"),
    [
        ("5 1 2 3 1 0.2 0.3", False, [[4, 0], [4, 3]], 2),
        ("5 1 2 3 2 0.2 0.1", False, [[4, 3]], 2),
        ("5 1 2 3 3 120 0.1", False, [[4, 3]], 1),
        ("5 1 2 3 1 0.2 0.3", True, [[4, 3]], 1),
    ],
    ids=range(4),
)
def test_terms_that_a_site_holds_constant_are_dropped(site, rigid, bonds, angles):
    terms = f"""[ virtual_sites3 ]\n{site}\n[ bonds ]\n5 1 1 0.1 9\n5 4 1 0.1 9
        [ angles ]\n5 1 2 1 90 9\n5 1 4 1 90 9\n[ dihedrals ]\n5 1 2 3 1 0 1 1\n5 1 2 4 1 0 2 1"""
    terms += "\n[ constraints ]\n1 2 1 0.1\n2 3 1 0.1\n1 3 2 0.1" * rigid
    system = read(topology(terms, atoms=WITH_SITE))
    assert (system.bonds.atoms.tolist(), len(system.angles)) == (bonds, angles)
    assert system.torsions.k.tolist() == [2]
    assert [0, 4] in system.nonbonded.exclusions.tolist()


@pytest.mark.parametrize(
    ("atoms", "terms", "cause"),
    [
        (ATOMS + " ; here", "[ dummies2 ]\n5 1 2 1 0.5", "must have no mass"),
        (WITH_SITE + " ; here", "", "has no mass"),
        (WITH_SITE, "[ dummies3 ]\n5 1 2 3 2 ; here", "bonds and angles give none"),
        (WITH_SITE, "[ dummies2 ]\n5 1 2 1 0.5 ; here\n[ dummiesn ]\n5 1 2", "twice"),
        (WITH_SITE, "[ dummiesn ]\n5 1 1 5 ; here", "a parent can be a virtual site only"),
        (
            WITH_SITE,
            "[ dummies1 ]\n5 1 1\n[ constraints ]\n4 5 1 0.1 ; here",
            "cannot be constrained",
        ),
    ],
    ids=range(6),
)
def test_faulty_sites_are_refused(atoms, terms, cause):
    assert_refused(topology(terms, atoms=atoms), cause)


@pytest.mark.parametrize(
    ("section", "line", "other"),
    [("n", "5 1 1 2 2", "5 1 1 2"), ("2", "5 1 2 1 0.5", "5 1 2 1 0.4")],
)
def test_a_line_may_be_repeated_but_not_contradicted(section, line, other):
    once = f"[ virtual_sites{section} ]\n{line}"
    single, double = (load(topology(t, atoms=WITH_SITE)) for t in (once, f"{once}\n{line}"))
    assert_allclose(double.positions, single.positions)
    assert len(double.system.site_parents) == len(single.system.site_parents)
    assert_refused(topology(f"{once} ; here\n{other}", atoms=WITH_SITE), "constructed twice")


def test_a_frame_of_beads_may_have_long_constraints():
    frame = "[ constraints ]\n1 2 1 0.8\n1 3 1 0.8\n[ virtual_sites3 ]\n5 1 2 3 1 0.3 0.3"
    positions = np.array([[1, 1, 1], [1.8, 1, 1], [1, 1.8, 1], [2, 2, 2], [1.24, 1.24, 1]])
    assert_allclose(
        load(topology(frame, atoms=WITH_SITE), positions=positions).positions, positions
    )


@pytest.mark.parametrize("site", ["[ virtual_sitesn ]\n5 1 2", "[ virtual_sites1 ]\n5 2 1"])
def test_a_site_on_an_atom_is_excluded_only_if_they_do_not_interact(site):
    idle = topology(site, "G 0 0 A 0 0", atoms=WITH_SITE.replace("5 B", "5 G"))
    assert read(idle).nonbonded.exclusions.tolist() == [[1, 4]]
    assert not len(read(topology(site, atoms=WITH_SITE)).nonbonded.exclusions)

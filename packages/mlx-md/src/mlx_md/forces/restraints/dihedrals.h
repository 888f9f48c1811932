// Flat-bottomed restraints on dihedrals.
// Columns: a, b, c, d; whether ab, bc and cd span molecules; the row of `values`; the set; the relative k.
// A row of `values` is the angle and the half width.
#include "links.h"

KERNEL restrain_dihedrals(Span first, vint lane, IN(float) positions, IN(float) corrections, IN(int) table,
                          IN(float) values, IN(float) box, IN(float) force_constants, SUM(float) forces,
                          int rows, int virial_at) {
  const Atoms atoms = {positions, corrections, forces};
  const Terms t = {table + first, rows, lane};
  const Atom a = fetch(atoms, t, 0), b = fetch(atoms, t, 1), c = fetch(atoms, t, 2), d = fetch(atoms, t, 3);
  const vvec3 u = way(a, b, whole(t, 4) > 0, box);
  const vvec3 v = way(b, c, whole(t, 5) > 0, box);
  const vvec3 w = way(c, d, whole(t, 6) > 0, box);
  const Dihedral phi = dihedral_of(a.index, b.index, c.index, d.index, u, v, w);
  const vrow value = gather_rows(values, whole(t, 7));
  vfloat off = angle_of(phi.sine, phi.cosine) - value.x;
  off -= 2.f * PI_F * rint(off * (0.5f / PI_F));
  const vfloat k = gather(force_constants, whole(t, 8)) * real(t, 9);
  const Well well = flat_bottom(off, -value.y, value.y, value.y + PI_F, k);
  twist(atoms, phi, well.slope, well.energy);
  add_virial(atoms, virial_at, -u, phi.by_a * -well.slope);
  add_virial(atoms, virial_at, v, (phi.by_d + phi.shear) * well.slope);
  add_virial(atoms, virial_at, v + w, phi.by_d * -well.slope);
}

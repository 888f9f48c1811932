// What restraints on dihedrals and on distances share. One lane owns one restraint, and adds its
// forces to its atoms and its energy to the w of the first. links.py makes the tables.
//
// With `virial_at` above zero, the three rows of the virial are added to `forces` from that row on.
#include "../bonded/geometry.h"
#include "../bonded/wells.h"
#include "images.h"

// From a to b, or where they are in different molecules, to the nearest image of b.
FN vvec3 way(Atom a, Atom b, vbool apart, const DEVICE float* box) {
  if (!any(apart)) return b - a;
  const Matrix cell = load_matrix(box);
  const vvec3 far = b.position - a.position, image = nearest_image(far, cell, vec3{0.f, 0.f, 0.f});
  return where(apart, shifted(far, image, cell), far) + (b.correction - a.correction);
}

FN void add_virial(Atoms atoms, int virial_at, vvec3 arm, vvec3 force) {
  if (virial_at == 0) return;
  push(atoms, vint(virial_at), force * arm.x, 0.f);
  push(atoms, vint(virial_at + 1), force * arm.y, 0.f);
  push(atoms, vint(virial_at + 2), force * arm.z, 0.f);
}

// Position restraints: the force, and in w the energy. One item owns one atom.
//
// The parameters have `layers` rows for each atom, `atoms` apart, and positions.py explains them.
// With `with_virial`, the output goes on with each atom's share of the three rows of the virial.
#include "images.h"

// The square of half the box's least width.
FN float sure_reach(Matrix cell) {
  const vec3 p = cross(cell.b, cell.c), q = cross(cell.c, cell.a), r = cross(cell.a, cell.b);
  return 0.25f * determinant(cell) * determinant(cell) / max(dot(p, p), max(dot(q, q), dot(r, r)));
}

KERNEL restrain_positions(Item atom, IN(float) positions, IN(float) corrections, IN(float) centers,
                          IN(float) offsets, IN(float) shapes, IN(float) box, IN(float) force_constants,
                          OUT(float) forces, int atoms, int layers, int sets, int with_virial) {
  vec3 total = {0.f, 0.f, 0.f};
  Matrix virial = {total, total, total};
  float energy = 0.f;
  for (int at = atom; at < layers * atoms; at += atoms) {
    const row offset = load_row(offsets, at);
    if (!(offset.w >= 1.f)) break;
    const row shape = load_row(shapes, at);
    const Matrix cell = load_matrix(box);
    const vec3 loose = {shape.x > 0.f ? 0.f : 1.f, shape.y > 0.f ? 0.f : 1.f, shape.z > 0.f ? 0.f : 1.f};
    const vec3 far = xyz(load_row(positions, atom)) - times(xyz(load_row(centers, at)), cell) - xyz(offset);
    vec3 d = shifted(far, rounded_image(far, cell), cell);
    if (dot(d, d) > sure_reach(cell)) d = shifted(far, nearest_image(far, cell, loose), cell);
    d = d + xyz(load_row(corrections, atom));

    // The part of the distance that lies beyond the flat bottom.
    const vec3 counted = {d.x - loose.x * d.x, d.y - loose.y * d.y, d.z - loose.z * d.z};
    const float r = sqrt(dot(counted, counted)), beyond = r - abs(shape.w);
    const float part = shape.w == 0.f ? 1.f : (beyond * shape.w > 0.f && r > 0.f ? beyond / r : 0.f);
    const float k = force_constants[min(to_int(offset.w), sets) - 1];
    const vec3 force = vec3{shape.x * d.x, shape.y * d.y, shape.z * d.z} * (-k * part);
    total = total + force, energy -= 0.5f * part * dot(force, d);
    // A strain stretches an atom's way from its centre, and not its target's.
    const vec3 arm = d + xyz(offset);
    virial = {virial.a + force * arm.x, virial.b + force * arm.y, virial.c + force * arm.z};
  }
  store_row(forces, atom, with_w(total, energy));
  if (with_virial) {
    store_row(forces, atoms + atom, with_w(virial.a, 0.f));
    store_row(forces, 2 * atoms + atom, with_w(virial.b, 0.f));
    store_row(forces, 3 * atoms + atom, with_w(virial.c, 0.f));
  }
}

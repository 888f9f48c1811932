// Reads each atom's potential and gradient from the mesh of its structure. One item owns one slot.
//
// A structure's first slot also takes its derivative by strain, which is the sum of what influence.h wrote.
#include "footprint.h"

KERNEL from_mesh(Item slot, IN(int) keys, IN(float) slots, IN(int) starts, IN(float) boxes, IN(float) box_changes,
                 IN(float) mesh, IN(float) strains, OUT(float) term, int atoms, int keys_each, int nx, int ny,
                 int nz, int spline_order, int points) {
  const int structure = keys[slot] / keys_each;
  const Row<num> f = load_fraction(slots, slot, atoms);
  const Footprint x = footprint(f.x, nx, spline_order), y = footprint(f.y, ny, spline_order);
  const Footprint z = footprint(f.z, nz, spline_order);
  Term<num> t = term_of(fixed(0.f));
  num3 slope = t.gradient;  // by the fractional position
  for (int i = 0; i < spline_order; i++) {
    num3 plane = t.gradient;  // the potential, and its slopes along y and z
    for (int j = 0; j < spline_order; j++) {
      const int line = ((structure * nx + x.point[i]) * ny + y.point[j]) * nz;
      num value = fixed(0.f), along_z = value;
      UNROLL for (int k = 0; k < MAX_ORDER; k++) {
        if (k >= spline_order) continue;
        const num point = BOTH(mesh[line + z.point[k]], mesh[points + line + z.point[k]]);
        value = value + point * z.weight[k], along_z = along_z + point * z.slope[k];
      }
      plane = plane + num3{value * y.weight[j], value * y.slope[j], along_z * y.weight[j]};
    }
    t.potential = t.potential + plane.x * x.weight[i];
    slope = slope + num3{plane.x * x.slope[i], plane.y * x.weight[i], plane.z * x.weight[i]};
  }
  t.gradient = combined(slope, load_cell(boxes, box_changes, structure).reciprocal) * load_atom(slots, slot, atoms).w;
  const int at = 2 * (1 + DUAL) * structure;
  if (slot == starts[structure]) t.strain = {xyz(load_numbers(strains, at, 2)), xyz(load_numbers(strains, at + 1, 2))};
  store_term(term, slot, atoms, t);
}

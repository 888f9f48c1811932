// Adds each charge to the mesh of its structure. One item owns one slot.
#include "footprint.h"

KERNEL to_mesh(Item slot, IN(int) keys, IN(float) slots, SUM(float) mesh, int atoms, int keys_each, int nx, int ny,
               int nz, int spline_order, int points) {
  const num charge = load_atom(slots, slot, atoms).w;
  if (charge.v == 0.f && ANSWER(charge) == 0.f) return;
  const Row<num> f = load_fraction(slots, slot, atoms);
  const Footprint x = footprint(f.x, nx, spline_order), y = footprint(f.y, ny, spline_order);
  const Footprint z = footprint(f.z, nz, spline_order);
  for (int i = 0; i < spline_order; i++)
    for (int j = 0; j < spline_order; j++) {
      const int line = ((keys[slot] / keys_each * nx + x.point[i]) * ny + y.point[j]) * nz;
      const num share = charge * x.weight[i] * y.weight[j];
      UNROLL for (int k = 0; k < MAX_ORDER; k++) {
        if (k >= spline_order) continue;
        const num part = share * z.weight[k];
        add(mesh + line + z.point[k], part.v);
        if (DUAL) add(mesh + points + line + z.point[k], ANSWER(part));
      }
    }
}

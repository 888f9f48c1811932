// One item owns one atom, and collects its part of the force on each site that it is a parent of.
// Those are the rows starts[atom] up to starts[atom + 1] of `roles`: its row of `table`, and
// the site's atom.
#include "sites.h"

KERNEL spread_sites(Item atom, IN(float) positions, IN(float) corrections, IN(float) forces, IN(int) first_rows,
                    IN(int) starts, IN(int) roles, IN(float) table, OUT(float) totals) {
  const row own = load_row(forces, atom);
  vec3 total = where(first_rows[atom] >= 0, vec3{0.f, 0.f, 0.f}, xyz(own));
  for (int k = starts[atom]; k < starts[atom + 1]; k++) {
    const int site = roles[2 * k + 1];
    const vec3 force = xyz(load_row(forces, site));
    const row weight = load_row(table, roles[2 * k]);
    total = total + force * weight.x;
    if (weight.y != 0.f || weight.z != 0.f) {
      const Two<vec3> on = pulled_back(site_at(first_rows[site], positions, corrections, table), force);
      total = total + on.x * weight.y + on.y * weight.z;
    }
  }
  store_row(totals, atom, with_w(total, own.w));
}

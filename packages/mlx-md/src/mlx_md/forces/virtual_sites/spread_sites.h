// One item owns one atom, and collects its part of the force on each site that it is a parent of.
// Those are the rows starts[atom] up to starts[atom + 1] of `roles`: its place in `parents`, and
// the site's atom.
#include "sites.h"

KERNEL spread_sites(Item atom, IN(float) positions, IN(float) corrections, IN(float) forces, IN(int) site_of,
                    IN(int) starts, IN(int) roles, IN(int) parents, IN(float) weights, IN(float) shapes,
                    OUT(float) totals, int width) {
  const row own = load_row(forces, atom);
  vec3 total = where(site_of[atom] >= 0, vec3{0.f, 0.f, 0.f}, xyz(own));
  for (int k = starts[atom]; k < starts[atom + 1]; k++) {
    const int place = roles[2 * k];
    const vec3 force = xyz(load_row(forces, roles[2 * k + 1]));
    const row weight = load_row(weights, place);
    total = total + force * weight.x;
    if (weight.y != 0.f || weight.z != 0.f) {
      const int site = place / width;
      const Frame frame = frame_of(site, positions, corrections, parents, weights, width);
      const Two<vec3> on = pulled_back(frame, load_row(shapes, site), force);
      total = total + on.x * weight.y + on.y * weight.z;
    }
  }
  store_row(totals, atom, with_w(total, own.w));
}

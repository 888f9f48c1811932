// One item owns one atom. It copies a real atom, and puts a virtual site where its parents say.
// `first_rows` has where each site's rows start in `table`, and -1 for any other atom.
#include "sites.h"

KERNEL place_sites(Item atom, IN(float) positions, IN(float) corrections, IN(int) first_rows, IN(float) table,
                   OUT(float) placed, OUT(float) remainders) {
  row position = load_row(positions, atom), correction = load_row(corrections, atom);
  if (first_rows[atom] >= 0) {
    const Site site = site_at(first_rows[atom], positions, corrections, table);
    const vec3 base = xyz(load_row(positions, site.anchor));
    const vec3 offset = site.origin + arm_of(site) + xyz(load_row(corrections, site.anchor));
    const vec3 rounded = base + offset;
    position = with_w(rounded, position.w);
    correction = with_w(offset - (rounded - base), correction.w);
  }
  store_row(placed, atom, position);
  store_row(remainders, atom, correction);
}

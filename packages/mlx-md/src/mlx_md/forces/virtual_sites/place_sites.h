// One item owns one atom. It copies a real atom, and puts a virtual site where its parents say.
#include "sites.h"

KERNEL place_sites(Item atom, IN(float) positions, IN(float) corrections, IN(int) site_of, IN(int) parents,
                   IN(float) weights, IN(float) shapes, OUT(float) placed, OUT(float) remainders, int width) {
  row position = load_row(positions, atom), correction = load_row(corrections, atom);
  const int site = site_of[atom];
  if (site >= 0) {
    const Frame frame = frame_of(site, positions, corrections, parents, weights, width);
    const int anchor = parents[site * width];
    const vec3 base = xyz(load_row(positions, anchor));
    const vec3 offset = frame.origin + arm_of(frame, load_row(shapes, site)) + xyz(load_row(corrections, anchor));
    const vec3 rounded = base + offset;
    position = with_w(rounded, position.w);
    correction = with_w(offset - (rounded - base), correction.w);
  }
  store_row(placed, atom, position);
  store_row(remainders, atom, correction);
}

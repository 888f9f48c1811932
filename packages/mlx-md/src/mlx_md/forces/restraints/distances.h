// Flat-bottomed restraints on the distance (sum of r^-6)^(-1/6) of one or more pairs.
// Columns: the first of its pairs; their number; the row of `values`; the set; the relative k.
// After those come the pairs, each as a, b, and whether it spans molecules.
// A row of `values` is the lower bound, the upper, and where the energy becomes linear.
#include "links.h"

// A lane that has no nth pair gets its first.
FN Distance nth_pair(Atoms atoms, Terms t, const DEVICE int* pairs, int n, const DEVICE float* box) {
  const vint at = (whole(t, 0) + where(whole(t, 1) > n, vint(n), vint(0))) * 3;
  const Atom a = atom_at(atoms, gather(pairs, at)), b = atom_at(atoms, gather(pairs, at + 1));
  return distance_of(a.index, b.index, way(b, a, gather(pairs, at + 2) > 0, box));
}

FN vfloat sixth_power(vfloat x) { return (x * x * x) * (x * x * x); }

KERNEL restrain_distances(Span first, vint lane, IN(float) positions, IN(float) corrections, IN(int) table,
                          IN(float) values, IN(float) box, IN(float) force_constants, SUM(float) forces,
                          int rows, int virial_at) {
  const Atoms atoms = {positions, corrections, forces};
  const Terms t = {table + first, rows, lane};
  const DEVICE int* pairs = table + 5 * rows;
  const vint count = whole(t, 1);
  // In units of the shortest distance so far, the sum cannot overflow, and is exact for one pair.
  vfloat shortest = nth_pair(atoms, t, pairs, 0, box).r, sum = 1.f;
  for (int n = 1; any(count > n); n++) {
    const vfloat r = nth_pair(atoms, t, pairs, n, box).r, least = min(r, shortest);
    sum = where(count > n, sum * sixth_power(least / shortest) + sixth_power(least / r), sum);
    shortest = least;
  }
  const vfloat mean = shortest * exponential(logarithm(sum) * (-1.f / 6.f));
  const vrow value = gather_rows(values, whole(t, 2));
  const Well well = flat_bottom(mean, value.x, value.y, value.z, gather(force_constants, whole(t, 3)) * real(t, 4));
  for (int n = 0; any(count > n); n++) {
    const Distance ab = nth_pair(atoms, t, pairs, n, box);
    const vfloat slope = where(count > n, well.slope * sixth_power(mean / ab.r) * (mean / ab.r), vfloat(0.f));
    stretch(atoms, ab, slope, n == 0 ? well.energy : vfloat(0.f));
    add_virial(atoms, virial_at, ab.by_a * ab.r, ab.by_a * -slope);
  }
}

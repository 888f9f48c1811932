// A few terms on centroids, in one launch. One group of lanes owns one term, which every lane computes.
#include "term.h"
#include "centroid.h"

KERNEL centroid_terms(Group term, vint lane, Scratch scratch, IN(float) positions, IN(float) corrections,
                      IN(int) images, IN(float) box, IN(float) data, SUM(float) forces, int atom_count,
                      int count, int values_at, int groups_at, int starts_at, int members_at, int weights_at) {
  const Atoms atoms = {positions, corrections, images};
  const Groups groups = {data + starts_at, data + members_at, data + weights_at};
  const DEVICE float* own = data + groups_at + term;
  Point points[POINTS];
  vfloat values[VALUES + 1], results[RESULTS];
  for (int p = 0; p < POINTS; p++) {
    const Centroid centroid = centroid_of(atoms, groups, to_int(own[p * count]), box, ALONE, lane);
    points[p] = centroid.first, points[p].fine = centroid.first.fine + in_all_lanes(centroid.offset);
  }
  UNROLL for (int k = 0; k < VALUES; k++) values[k] = data[values_at + k * count + term];
  compute(points, values, data, box, results);
  for (int p = 0; p < POINTS; p++) spread(forces, groups, to_int(own[p * count]), row_of(results, p), ALONE, lane);
  add_extras(forces, atom_count, results, lane, lane == 0);
}

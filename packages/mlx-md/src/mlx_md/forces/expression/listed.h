// Terms on listed atoms. One lane owns one term. Values and atoms are in columns of `count`.
#include "term.h"

KERNEL listed_terms(Span first, vint lane, IN(float) positions, IN(float) corrections, IN(int) images,
                    IN(float) box, IN(float) data, SUM(float) forces, int atom_count, int count,
                    int values_at, int atoms_at) {
  const Atoms atoms = {positions, corrections, images};
  Point points[POINTS];
  vfloat values[VALUES + 1];
  UNROLL for (int p = 0; p < POINTS; p++) points[p] = point_at(atoms, indices_at(data + atoms_at + p * count + first, lane));
  UNROLL for (int k = 0; k < VALUES; k++) values[k] = load(data + values_at + k * count + first, lane);
  add_terms(points, values, data, box, forces, atom_count, lane, lane + first < count);
}

// Every donor with every acceptor. A span has one donor, and an acceptor in each lane. Each donor has
// `stride` items, which is a multiple of the lanes. Values and atoms are in columns, the donors' first.
#include "term.h"

KERNEL hydrogen_bonds(Span first, vint lane, IN(float) positions, IN(float) corrections, IN(int) images,
                      IN(float) box, IN(float) data, SUM(float) forces, int atom_count, int donors, int acceptors,
                      int stride, int donor_values, int values_at, int donors_at, int acceptors_at,
                      int starts_at, int excluded_at) {
  const Atoms atoms = {positions, corrections, images};
  const int donor = first / stride, start = first % stride;
  if (donor >= donors || start >= acceptors) return;
  vbool counts = lane + start < acceptors;
  for (int k = to_int(data[starts_at + donor]); k < to_int(data[starts_at + donor + 1]); k++)
    counts = counts & (lane + start != to_int(data[excluded_at + k]));
  Point points[POINTS];
  vfloat values[VALUES + 1];
  UNROLL for (int p = 0; p < 3; p++) {
    points[p] = point_at(atoms, vint(to_int(data[donors_at + p * donors + donor])));
    points[3 + p] = point_at(atoms, indices_at(data + acceptors_at + p * acceptors + start, lane));
  }
  vfloat near_enough;
#include "cutoff"
  counts = counts & (near_enough != 0.f);
  if (!any(counts)) return;
  const DEVICE float* of_acceptors = data + values_at + donor_values * donors + start;
  UNROLL for (int k = 0; k < VALUES; k++)
    values[k] = k < donor_values ? vfloat(data[values_at + k * donors + donor])
                                 : load(of_acceptors + (k - donor_values) * acceptors, lane);
  add_terms(points, values, data, box, forces, atom_count, lane, counts);
}

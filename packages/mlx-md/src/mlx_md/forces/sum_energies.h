// Partial sums of the shares of an energy, or of its change. One lane owns every `stride`th share of
// each array, and a span writes its sum.
//
// Before and after a change, the shares are nearly the same, so the sum of their differences is as
// exact as a difference of float64 totals. "program" has a line of SHARES for each force, and "inputs"
// names its arrays. `columns` has a bit for each column that counts.
#define SHARES(after, before, count, columns, after_weight, before_weight)                          \
  for (int k = first; k < count; k += stride) {                                                     \
    const vint at = min(k + lane, vint(count - 1));                                                 \
    const vrow a = gather_rows(after, at), b = gather_rows(before, at);                             \
    const vfloat share = COLUMN(columns, 1, x, after_weight, before_weight) +                       \
                         COLUMN(columns, 2, y, after_weight, before_weight) +                       \
                         COLUMN(columns, 4, z, after_weight, before_weight) +                       \
                         COLUMN(columns, 8, w, after_weight, before_weight);                        \
    sum += where(k + lane < count, share, vfloat(0.f));                                             \
  }
#define COLUMN(columns, bit, c, after_weight, before_weight) \
  (columns & bit ? a.c * after_weight - b.c * before_weight : vfloat(0.f))

// `constant` is spread over all lanes, where it cancels the large shares before they are added up.
// `times_volume` goes with 1 / V of `box`, less `before` times that of `old_box`.
KERNEL sum_energies(Span first, vint lane,
#include "inputs"
                    IN(float) box, IN(float) old_box, OUT(float) partial, int stride, float constant_energy,
                    float times_volume, float before) {
  vfloat sum = constant_energy / to_float(stride);
#include "program"
  float total = lane_sum(sum);
  if (first == 0 && times_volume != 0.f) {
    const float volume = abs(determinant(load_matrix(box))), old_volume = abs(determinant(load_matrix(old_box)));
    total += times_volume * (old_volume - before * volume) / (volume * old_volume);
  }
  store(partial + first / LANES, lane, vfloat(total), lane == 0);
}

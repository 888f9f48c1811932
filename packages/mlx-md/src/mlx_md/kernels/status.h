// What the host needs to know of a batch of steps. One item owns every `stride`th block and atom.
//
// status[2 e] and [2 e + 1] are the bits of the greatest wear of the outer and the inner list in
// force evaluation e. From EXTRAS on come: one more than an atom whose velocity is NaN, too high or
// marked as unconstrained, or zero; the words that the schedule needs; and the bits of the box.
#define EXTRAS 44

KERNEL status(Span first, vint lane,
#include "inputs"
              IN(float) velocities, IN(int) blocks, IN(float) box, ATOMIC(int) words, int evaluations,
              int block_count, int atoms, int stride, float speed_limit) {
  const DEVICE float* wears[EXTRAS / 2] = {WEARS};
  UNROLL for (int e = 0; e < EXTRAS / 2; e++) {
    if (e >= evaluations) continue;
    vfloat outer = 0.f, inner = 0.f;
    for (int k = first; k < block_count; k += stride) {
      const vrow wear = gather_rows(wears[e], min(k + lane, vint(block_count - 1)));
      outer = max(wear.x, outer), inner = max(wear.y, inner);
    }
    atomic_max(words + 2 * e, lane, as_int(lane_max(outer)));
    atomic_max(words + 2 * e + 1, lane, as_int(lane_max(inner)));
  }

  vfloat worst = 0.f;
  for (int k = first; k < atoms; k += stride) {
    const vint atom = min(k + lane, vint(atoms - 1));
    const vrow v = gather_rows(velocities, atom);
    worst = where((dot(xyz(v), xyz(v)) <= speed_limit * speed_limit) & (v.w == 0.f), worst, to_float(atom + 1));
  }
  atomic_max(words + EXTRAS, lane, to_int(lane_max(worst)));

  if (first == 0) {
    atomic_max(words + EXTRAS + 1, lane, blocks[4 * block_count - 1]);
    for (int k = 0; k < 9; k++) {  // in halves, as a negative number would lose against zero
      atomic_max(words + EXTRAS + 2 + 2 * k, lane, as_int(box[k]) & 0xffff);
      atomic_max(words + EXTRAS + 3 + 2 * k, lane, (as_int(box[k]) >> 16) & 0xffff);
    }
  }
}

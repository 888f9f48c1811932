// What the host needs to know of a batch of steps. One item owns every `stride`th block and atom.
// status.py names the words, and defines where each is. The box is in two parts, as only a number
// that is not negative can win against the zero that a word starts with.
KERNEL status(Span first, vint lane,
#include "inputs"
              IN(float) velocities, IN(int) needed_words, IN(float) box, ATOMIC(int) words, int evaluations,
              int last_needed_word, int atoms, int stride, float speed_limit) {
  const DEVICE float* skin_used[EVALUATIONS] = {SKIN_USED};
  const int block_counts[EVALUATIONS] = {BLOCK_COUNTS};
  UNROLL for (int e = 0; e < EVALUATIONS; e++) {
    if (e >= evaluations) continue;
    vfloat outer = 0.f, inner = 0.f;
    for (int k = first; k < block_counts[e]; k += stride) {
      const vrow used = gather_rows(skin_used[e], min(k + lane, vint(block_counts[e] - 1)));
      outer = max(used.x, outer), inner = max(used.y, inner);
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
  atomic_max(words + FAULT, lane, to_int(lane_max(worst)));

  if (first == 0) {
    atomic_max(words + NEEDED, lane, needed_words[last_needed_word]);
    int signs = 0;
    for (int k = 0; k < 9; k++) {
      atomic_max(words + BOX + k, lane, as_int(abs(box[k])));
      signs |= box[k] < 0.f ? 1 << k : 0;
    }
    atomic_max(words + BOX_SIGNS, lane, signs);
    for (int k = 0; k < 3; k++) atomic_max(words + EDGES + k, lane, as_int(dot(load_vec3(box, k), load_vec3(box, k))));
  }
}

// The pair function of nonbonded.h, here named `potential`, with the force of the step that a pair's
// energy makes at its cutoff. The virial needs that, as a volume move feels it.
//
// That force is u(cutoff) delta(r - cutoff). Here the delta function is spread over the last SHELL of
// the cutoff, with a weight whose integral is one and whose mean distance is the cutoff itself.
// So its average is right wherever the density of pairs is linear across the shell.
FN vfloat crossing(vfloat r, float cutoff) {
  const float per_width = 1.f / (SHELL * cutoff);
  const vfloat depth = (cutoff - r) * per_width;
  return where(depth < 1.f, (4.f - 6.f * depth) * per_width, vfloat(0.f));
}

FN vfloat pair(vfloat r2, Left i, Right j, const DEVICE float* table, LOCAL vfloat* energy) {
  const vfloat inverse = rsqrt(r2), r = r2 * inverse;
  vfloat step[3] = {0.f, 0.f, 0.f};
  potential(vfloat(PAIR_CUTOFF * PAIR_CUTOFF), i, j, table, step);
  vfloat impulse = (step[0] + step[1]) * crossing(r, PAIR_CUTOFF);
#ifdef TWO_CUTOFFS
  potential(vfloat(LJ_CUTOFF * LJ_CUTOFF), i, j, table, step);
  impulse += where(r2 > LJ_CUTOFF * LJ_CUTOFF, vfloat(0.f), step[0] * crossing(r, LJ_CUTOFF));
#endif
  return potential(r2, i, j, table, energy) + impulse * inverse;
}

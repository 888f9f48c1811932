// The pair function of nonbonded.h, here named `potential`, with the force of the step that a pair's
// energy makes at the cutoff. The virial needs that, as a volume move feels it.
//
// That force is u(cutoff) delta(r - cutoff). Here the delta function is spread over the last SHELL
// inside the cutoff, with a weight whose integral is one and whose mean distance is the cutoff itself.
// So its average is right wherever the density of pairs is linear across the shell.
FN vfloat pair(vfloat r2, Left i, Right j, const DEVICE float* table, LOCAL vfloat* energy) {
  vfloat at_cutoff[3] = {0.f, 0.f, 0.f};
  potential(vfloat(PAIR_CUTOFF * PAIR_CUTOFF), i, j, table, at_cutoff);
  const vfloat inverse = rsqrt(r2), depth = (PAIR_CUTOFF - r2 * inverse) * (1.f / SHELL);
  const vfloat density = where(depth < 1.f, (4.f - 6.f * depth) * (1.f / SHELL), vfloat(0.f));
  return potential(r2, i, j, table, energy) + (at_cutoff[0] + at_cutoff[1]) * density * inverse;
}

// The minimizer's VECTORS after a step, and partial sums of their dot products: see lbfgs.py.
// One lane owns every `stride`th atom, and a span writes a row of WORDS sums.
KERNEL remember_step(Span first, vint lane, IN(float) vectors, IN(float) moves, IN(float) accelerations,
                     IN(float) scales, OUT(float) new_vectors, OUT(float) sums, int atoms, int stride) {
  const vvec3 zero = {0.f, 0.f, 0.f};
  vfloat totals[2 * VECTORS + 2];
  UNROLL for (int k = 0; k < 2 * VECTORS + 2; k++) totals[k] = 0.f;
  for (int next = first; next < atoms; next += stride) {
    const vbool real = next + lane < atoms;
    const vint atom = min(next + lane, vint(atoms - 1));
    const vrow scale = gather_rows(scales, atom), move = gather_rows(moves, atom);
    const vvec3 force = where(real, xyz(gather_rows(accelerations, atom)) * scale.x, zero);
    const vvec3 loss = where(real, xyz(gather_rows(vectors, atom)) - force, zero);
    UNROLL for (int k = 0; k < VECTORS; k++) {
      vvec3 v = force;
      if (k == 1) v = xyz(move) * scale.x;
      if (k == 2) v = loss;
      if (k > 2) v = xyz(gather_rows(vectors, (k - 2) * atoms + atom));
      scatter_rows(new_vectors, k * atoms + atom, with_w(v, 0.f), real);
      totals[k] += dot(v, force), totals[VECTORS + k] += dot(v, loss);
    }
    totals[2 * VECTORS] += dot(force, force) * (scale.x * scale.x), totals[2 * VECTORS + 1] += move.w;
  }
  DEVICE float* own = sums + first / LANES * WORDS;
  UNROLL for (int k = 0; k < 2 * VECTORS + 2; k++) store(own + k, lane, vfloat(lane_sum(totals[k])), lane == 0);
  for (int k = 2 * VECTORS + 2; k < WORDS; k++) store(own + k, lane, vfloat(0.f), lane == 0);
}

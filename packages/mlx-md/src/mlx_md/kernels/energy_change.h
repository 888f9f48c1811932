// The energy of a volume move. Both energies come in the same small shares, so the sum of their
// differences is as exact as a difference of float64 totals. One lane owns every `stride`th share.
FN vrow change_of(const DEVICE float* before, const DEVICE float* after, int first, vint lane, int count, int stride) {
  vrow sum = {0.f, 0.f, 0.f, 0.f};
  for (int k = first; k < count; k += stride) {
    const vint at = min(k + lane, vint(count - 1));
    const vfloat real = where(k + lane < count, vfloat(1.f), vfloat(0.f));
    const vrow a = gather_rows(before, at), b = gather_rows(after, at);
    sum.x += real * (b.x - a.x), sum.y += real * (b.y - a.y), sum.w += real * (b.w - a.w);
  }
  return sum;
}

KERNEL energy_change(Span first, vint lane, IN(float) old_direct, IN(float) new_direct, IN(float) old_mesh,
                     IN(float) new_mesh, IN(float) old_bonded, IN(float) new_bonded, SUM(float) change,
                     int blocks, int slots, int atoms, int stride) {
  const vrow direct = change_of(old_direct, new_direct, first, lane, blocks, stride);
  const vfloat others = change_of(old_mesh, new_mesh, first, lane, slots, stride).w +
                        change_of(old_bonded, new_bonded, first, lane, atoms, stride).w;
  add_rows(change, vint(0), vrow{lane_sum(direct.x + direct.y + others), 0.f, 0.f, 0.f}, lane == 0);
}

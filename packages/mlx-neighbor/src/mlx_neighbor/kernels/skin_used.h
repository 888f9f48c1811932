// The furthest that a left atom has moved since a list was made, over how far it may.
// NaN gives the root of FAR_AWAY, which is above POSITION_LOST. FAR_AWAY itself is LIST_INVALID.
FN float skin_used(const DEVICE float* rows, const DEVICE float* reference, int block, vint lane, Matrix box,
                   float limit) {
  const float per_limit = rsqrt(limit * limit);  // in limits, squares are in range for any unit of length
  vfloat most = 0.f;
  UNROLL for (int first = 0; first < BLOCK; first += LANES) {
    const vint slot = BLOCK * block + ((first + lane) & (BLOCK - 1));
    const vrow f = gather_rows(reference, slot);
    const vvec3 d = (xyz(gather_rows(rows, slot)) - times(xyz(f), box)) * per_limit;
    most = max(where(f.w < 0.f, vfloat(0.f), min(dot(d, d), vfloat(FAR_AWAY))), most);
  }
  UNROLL for (int bit = 1; bit < BLOCK && bit < LANES; bit *= 2) most = max(swap_lanes(most, bit), most);
  const float squared = from_lane(most, 0);
  return limit > 0.f ? squared * rsqrt(max(squared, 1e-36f)) : FAR_AWAY;
}

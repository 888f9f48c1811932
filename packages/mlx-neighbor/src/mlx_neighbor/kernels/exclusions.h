// A block's excluded partners, in scratch: EXCLUDED_WORDS entries, then as many left-atom numbers.
// Atom a excludes partners[offsets[a + 1]] up to partners[offsets[a + 2]]; padding, -1, has none.

// The image n that makes the difference of fractions d - n shortest. Of equally short ones, the
// opposite d gets the opposite n if it is `reversed`, so both atoms of a pair exclude the same image.
FN vvec3 nearest_image(vvec3 d, vbool reversed, vbool real, Matrix box) {
  const vvec3 zero = {0.f, 0.f, 0.f};
  if (OPEN) return zero;
  vvec3 n = {rint(clamp(d.x, -1.f, 1.f)), rint(clamp(d.y, -1.f, 1.f)), rint(clamp(d.z, -1.f, 1.f))};
  vfloat least = squared_length(shifted(zero, d - n, box));
  // Within half of the box's least width no other image is as near, and the loop would change nothing.
  const Matrix back = inverse(box);
  const float x = squared_length(vec3{back.a.x, back.b.x, back.c.x}), y = squared_length(vec3{back.a.y, back.b.y, back.c.y});
  if (!any(real & (least * max(max(x, y), squared_length(vec3{back.a.z, back.b.z, back.c.z})) > 0.24f))) return n;
  const vfloat sign = where(reversed, vfloat(-1.f), vfloat(1.f));
  for (int k = 0; k < 27; k++) {
    const vvec3 other = in_all_lanes(vec3{to_float(k % 3 - 1), to_float(k / 3 % 3 - 1), to_float(k / 9 - 1)}) * sign;
    const vfloat square = squared_length(shifted(zero, d - other, box));
    n = where(square < least, other, n), least = min(square, least);
  }
  return n;
}

// Only the nearest image of a partner is excluded. Returns how many there are.
FN int list_exclusions(int block, vint lane, const DEVICE int* atoms, const DEVICE int* offsets,
                       const DEVICE int* partners, const DEVICE float* places, const DEVICE float* reference,
                       Matrix box, SHARED int* excluded) {
  int most = 0, found = 0;
  UNROLL for (int i = 0; i < BLOCK; i++) {
    const int atom = atoms[BLOCK * block + i];
    most = max(most, offsets[atom + 2] - offsets[atom + 1]);
  }
  for (int first = 0; first < BLOCK * most; first += LANES) {
    const vint i = (first + lane) & (BLOCK - 1), atom = gather(atoms, BLOCK * block + i);
    const vint at = gather(offsets, atom + 1) + ((first + lane) >> 3);
    const vbool real = at < gather(offsets, atom + 2);
    const vint slot = to_int(gather(places, 4 * gather(partners, where(real, at, vint(0)))));
    const vvec3 d = xyz(gather_rows(reference, BLOCK * block + i)) - xyz(gather_rows(reference, slot));
    const vvec3 n = nearest_image(d, slot < BLOCK * block + i, real, box);
    const vint image = encoded_image(to_int(n.x), to_int(n.y), to_int(n.z));
    const int bits = ballot(real);
    append_loosely(excluded + found, lane, slot | (image << SLOT_BITS), real, bits);
    append_loosely(excluded + EXCLUDED_WORDS + found, lane, i, real, bits);
    found += popcount(bits);
  }
  group_barrier();
  return found;
}

// For the entries `entry + lane`, a bit for each left atom that excludes them.
FN vint exclusion_mask(int entry, vint lane, const SHARED int* excluded, int count) {
  vint mask = 0;
  for (int first = 0; first < count; first += LANES) {
    const vint listed = load_scratch(excluded + first, lane);
    int hits = ballot((first + lane < count) & (listed >= entry) & (listed < entry + LANES));
    for (; hits; hits = to_int(uint(hits) & (uint(hits) - 1u))) {
      const int k = first + lowest_set_bit(hits);
      mask |= where(entry + lane == excluded[k], vint(1 << excluded[EXCLUDED_WORDS + k]), vint(0));
    }
  }
  return mask;
}

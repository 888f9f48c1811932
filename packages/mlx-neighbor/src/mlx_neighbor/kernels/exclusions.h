// A block's excluded partners, in scratch: EXCLUDED_WORDS entries, then as many left-atom numbers.
// Atom a excludes partners[offsets[a + 1]] up to partners[offsets[a + 2]]; padding, -1, has none.

// Only the nearest image of a partner is excluded. Returns how many there are.
FN int list_exclusions(int block, vint lane, const DEVICE int* atoms, const DEVICE int* offsets,
                       const DEVICE int* partners, const DEVICE float* places, const DEVICE float* reference,
                       SHARED int* excluded) {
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
    const vint image = encoded_image(to_int(rint(clamp(d.x, -1.f, 1.f))), to_int(rint(clamp(d.y, -1.f, 1.f))),
                                     to_int(rint(clamp(d.z, -1.f, 1.f))));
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

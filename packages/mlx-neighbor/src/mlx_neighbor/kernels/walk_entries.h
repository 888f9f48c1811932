// Statements of a kernel, which take the entries of share.h through MEET(masked, position, slot, mask, real).
// Where `masked` is true, MEET may also read `entry`.
//
// Most entries of a list with a skin are out of the cutoff of all eight left atoms. With COMPACT
// these are dropped first, and the rest are stacked in scratch, so that every lane has work to do.
  const vint itself = first | (NO_IMAGE << SLOT_BITS);  // stands in past the last entry
  vint ahead = load(right, lane);                       // loaded early, as the gather waits for it
  int next = 0;
  group_barrier();
  for (; next < min(masked, count); next += stride) {
    const vbool real = next + lane < count;
    const vint entry = where(real, ahead, itself), mask = where(next + lane < masked, load(masks + next, lane), vint(0));
    ahead = load(right + (IN_TURNS ? min(next + stride, count) : next + stride), lane);
    MEET(true, gather_right(rows, entry, near, origin), entry & SLOT_MASK, mask, real);
  }
  for (int stacked = 0; next < count || stacked > 0;) {
    vrow b;
    vint j;
    vbool real;
    if (stacked < LANES && next < count) {
      if (COMPACT) group_barrier();
      do {
        real = next + lane < count;
        const vint entry = where(real, ahead, itself);
        next += stride;
        ahead = load(right + (IN_TURNS ? min(next, count) : next), lane);
        b = gather_right(rows, entry, near, origin), j = entry & SLOT_MASK;
        if (!COMPACT) break;
        const vbool keep = real & near_left(near, xyz(b), cutoff);
        const int bits = ballot(keep);
        append_loosely(stack + stacked, lane, b.x, keep, bits);
        append_loosely(stack + STACK + stacked, lane, b.y, keep, bits);
        append_loosely(stack + 2 * STACK + stacked, lane, b.z, keep, bits);
        append_loosely(stack + 3 * STACK + stacked, lane, b.w, keep, bits);
        append_loosely(stacked_slots + stacked, lane, j, keep, bits);
        stacked += popcount(bits);
      } while (next < count && stacked <= STACK - LANES);
      if (COMPACT) group_barrier();
    }
    if (COMPACT) {
      if (stacked == 0) break;
      const int top = max(stacked - LANES, 0);
      const vfloat zero = 0.f;
      real = top + lane < stacked;
      b = {load_scratch(stack + top, lane), where(real, load_scratch(stack + STACK + top, lane), zero),
           where(real, load_scratch(stack + 2 * STACK + top, lane), zero), load_scratch(stack + 3 * STACK + top, lane)};
      j = where(real, load_scratch(stacked_slots + top, lane), vint(first));
      stacked = top;
    }
    MEET(false, b, j, j, real);
  }

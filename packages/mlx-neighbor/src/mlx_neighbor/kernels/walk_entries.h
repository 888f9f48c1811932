// Statements of a kernel, which take the entries of share.h through MEET(masked, position, slot, mask, real).
// Where `masked` is true, MEET may also read `entry`.
//
// Most entries of a list with a skin are out of the cutoff of all eight left atoms. With COMPACT
// these are dropped first, and the rest are stacked in scratch, so that every lane has work to do.
// That takes STRIPS times LANES entries at once, whose positions a GPU then waits for together.
#define EACH_STRIP UNROLL for (int s = 0; s < STRIPS; s++)
  const vint itself = first | (NO_IMAGE << SLOT_BITS);  // stands in past the last entry
  vint ahead[STRIPS];                                   // loaded early, as the gather waits for it
  ahead[0] = load(right, lane);
  int next = 0;
  group_barrier();
  for (; next < min(masked, count); next += stride) {
    const vbool real = next + lane < count;
    const vint entry = where(real, ahead[0], itself), mask = where(next + lane < masked, load(masks + next, lane), vint(0));
    ahead[0] = load(right + (IN_TURNS ? min(next + stride, count) : next + stride), lane);
    MEET(true, gather_right(rows, entry, near, origin), entry & SLOT_MASK, mask, real);
  }
#if COMPACT
  EACH_STRIP if (s > 0) ahead[s] = load(right + min(next + s * stride, max(count, 0)), lane);
  for (int stacked = 0; next < count || stacked > 0;) {
    if (stacked < LANES && next < count) {
      group_barrier();
      do {
        vint entry[STRIPS];
        vrow b[STRIPS];
        vbool keep[STRIPS], elsewhere = lane < 0;
        EACH_STRIP {
          keep[s] = next + s * stride + lane < count, entry[s] = where(keep[s], ahead[s], itself);
          b[s] = gather_rows(rows, entry[s] & SLOT_MASK), elsewhere = elsewhere | has_image(entry[s]);
        }
        next += STRIPS * stride;
        EACH_STRIP ahead[s] = load(right + min(next + s * stride, count), lane);
        if (any(elsewhere)) {
          EACH_STRIP b[s] = with_w(in_image(xyz(b[s]), entry[s], near), b[s].w);
        }
        EACH_STRIP {
          b[s] = with_w(xyz(b[s]) - in_all_lanes(origin), b[s].w);
          keep[s] = keep[s] & near_left(near, xyz(b[s]), cutoff);
        }
        EACH_STRIP {
          const int bits = ballot(keep[s]);
          append_loosely(stack + stacked, lane, b[s].x, keep[s], bits);
          append_loosely(stack + STACK + stacked, lane, b[s].y, keep[s], bits);
          append_loosely(stack + 2 * STACK + stacked, lane, b[s].z, keep[s], bits);
          append_loosely(stack + 3 * STACK + stacked, lane, b[s].w, keep[s], bits);
          append_loosely(stacked_slots + stacked, lane, entry[s] & SLOT_MASK, keep[s], bits);
          stacked += popcount(bits);
        }
      } while (next < count && stacked <= STACK - STRIPS * LANES);
      group_barrier();
    }
    if (stacked == 0) break;
    const int top = max(stacked - LANES, 0);
    const vfloat zero = 0.f;
    const vbool real = top + lane < stacked;
    const vrow b = {load_scratch(stack + top, lane), where(real, load_scratch(stack + STACK + top, lane), zero),
                    where(real, load_scratch(stack + 2 * STACK + top, lane), zero), load_scratch(stack + 3 * STACK + top, lane)};
    const vint j = where(real, load_scratch(stacked_slots + top, lane), vint(first));
    stacked = top;
    MEET(false, b, j, j, real);
  }
#else
  for (; next < count; next += stride) {
    const vbool real = next + lane < count;
    const vint entry = where(real, ahead[0], itself);
    ahead[0] = load(right + min(next + stride, count), lane);
    MEET(false, gather_right(rows, entry, near, origin), entry & SLOT_MASK, entry, real);
  }
#endif

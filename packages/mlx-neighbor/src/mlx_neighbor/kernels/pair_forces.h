// Forces of any pair function over a schedule. One group owns one block of left atoms, which all
// lanes see, and a lane owns one right atom.
//
// Most entries of a list with a skin are out of the cutoff of all eight left atoms. With COMPACT
// these are dropped first, and the rest are stacked in scratch, so that every lane has work to do.
//
// `out` has a row of force for each slot, then one for each block with the wear of the outer and
// inner lists, then with ENERGY one for each block with three energies and the virial.
#include "schedule.h"
#include "header.h"
#include "left_block.h"

struct Left { float w, a, b; };
struct Right { vfloat w, a, b; };
#include "pair"

// The furthest that a left atom has moved since a list was made, over how far it may. NaN gives a huge value.
FN float wear(const DEVICE float* rows, const DEVICE float* reference, int block, vint lane, Matrix box, float limit) {
  vfloat most = 0.f;
  UNROLL for (int first = 0; first < BLOCK; first += LANES) {
    const vint slot = BLOCK * block + ((first + lane) & (BLOCK - 1));
    const vrow f = gather_rows(reference, slot);
    const vvec3 d = xyz(gather_rows(rows, slot)) - times(xyz(f), box);
    most = max(where(f.w < 0.f, vfloat(0.f), min(dot(d, d), vfloat(FAR_AWAY))), most);
  }
  UNROLL for (int bit = 1; bit < BLOCK && bit < LANES; bit *= 2) most = max(swap_lanes(most, bit), most);
  return limit > 0.f ? sqrt(from_lane(most, 0)) / limit : FAR_AWAY;
}

KERNEL pair_forces(Group block, vint lane, Scratch scratch, IN(float) rows, IN(float) parameters, IN(float) table,
                   IN(float) header, IN(int) blocks, IN(int) entries, IN(float) outer_reference,
                   IN(float) inner_reference, SUM(float) out, int slots) {
  const Matrix box = load_matrix(header);
  const float cutoff = header[CUTOFF];
  const int first = BLOCK * block, masked = blocks[4 * block + 1], count = blocks[4 * block + 2];
  const DEVICE int* masks = entries + blocks[4 * block];
  const DEVICE int* right = masks + masked;

  const float outer_wear = count < 0 ? FAR_AWAY : wear(rows, outer_reference, block, lane, box, header[OUTER + LIMIT]);
  const float inner_wear = wear(rows, inner_reference, block, lane, box, header[INNER + LIMIT]);
  const float start = max(outer_wear, inner_wear) <= 1.f ? 0.f : not_a_number();

  Scratch near = scratch, left = scratch + LEFT_WORDS, stack = left + 2 * LEFT_WORDS;
  SHARED int* stacked_words = (SHARED int*)(stack + 4 * STACK);
  const vec3 origin = load_left(rows, block, lane, near);
  UNROLL for (int i = 0; i < BLOCK; i += LANES) {
    const vint at = (i + lane) & (BLOCK - 1);
    const vbool own = i + lane < BLOCK;
    const vrow a = gather_rows(rows, first + at);
    const Two<vfloat> p = gather_twos(parameters, first + at);
    scatter(left, 8 * at, a.x - origin.x, own), scatter(left + 1, 8 * at, a.y - origin.y, own);
    scatter(left + 2, 8 * at, a.z - origin.z, own), scatter(left + 3, 8 * at, a.w, own);
    scatter(left + 4, 8 * at, p.x, own), scatter(left + 5, 8 * at, p.y, own);
  }

  vfloat fx[BLOCK], fy[BLOCK], fz[BLOCK], totals[4] = {0.f, 0.f, 0.f, 0.f};
  UNROLL for (int i = 0; i < BLOCK; i++) fx[i] = fy[i] = fz[i] = start;

  for (int next = 0, stacked = 0; next < count || stacked > 0;) {
    vrow b;
    vint word;  // a slot, and above it a bit for each left atom that it does not meet
    const bool refill = stacked < LANES;
    if (COMPACT) group_barrier();
    while (refill && next < count && stacked <= STACK - LANES) {
      const vbool real = next + lane < count;
      const vint entry = where(real, load(right + next, lane), vint(first | (NO_IMAGE << SLOT_BITS)));
      b = gather_right(rows, entry, box, origin);
      word = entry & SLOT_MASK;
      if (next < masked) word |= where(next + lane < masked, load(masks + next, lane), vint(0)) << SLOT_BITS;
      next += LANES;
      if (!COMPACT) {
        word = where(real, word, vint(first | ~SLOT_MASK));
        break;
      }
      const vbool keep = real & near_left(near, xyz(b), cutoff);
      const int bits = ballot(keep);
      append_loosely(stack + stacked, lane, b.x, keep, bits);
      append_loosely(stack + STACK + stacked, lane, b.y, keep, bits);
      append_loosely(stack + 2 * STACK + stacked, lane, b.z, keep, bits);
      append_loosely(stack + 3 * STACK + stacked, lane, b.w, keep, bits);
      append_loosely(stacked_words + stacked, lane, word, keep, bits);
      stacked += popcount(bits);
    }
    group_barrier();
    if (COMPACT) {
      const int top = max(stacked - LANES, 0);
      const vbool real = top + lane < stacked;
      const vfloat zero = 0.f;
      b = {where(real, load_scratch(stack + top, lane), zero), where(real, load_scratch(stack + STACK + top, lane), zero),
           where(real, load_scratch(stack + 2 * STACK + top, lane), zero), load_scratch(stack + 3 * STACK + top, lane)};
      word = where(real, load_scratch(stacked_words + top, lane), vint(first | ~SLOT_MASK));
      stacked = top;
    }

    const vint j = word & SLOT_MASK;
    const Two<vfloat> p = gather_twos(parameters, j);
    vvec3 on_right = {0.f, 0.f, 0.f};
    UNROLL for (int i = 0; i < BLOCK; i++) {
      const SHARED float* a = left + 8 * i;
      const vvec3 d = {b.x - a[0], b.y - a[1], b.z - a[2]};
      const vfloat r2 = dot(d, d);
      const vbool meets = (r2 < cutoff * cutoff) & ((word & to_int(1u << (SLOT_BITS + i))) == 0);
      vfloat energy[3] = {0.f, 0.f, 0.f};
      const vfloat f = where(meets, pair(r2, Left{a[3], a[4], a[5]}, Right{b.w, p.x, p.y}, table, energy), vfloat(0.f));
      on_right = on_right + d * f;
      fx[i] -= f * d.x, fy[i] -= f * d.y, fz[i] -= f * d.z;
      if (ENERGY) {
        UNROLL for (int k = 0; k < 3; k++) totals[k] += where(meets, energy[k], vfloat(0.f));
        totals[3] += f * r2;
      }
    }
    add_rows(out, j, with_w(on_right, 0.f), word != (first | ~SLOT_MASK));
  }

  if (count != 0) add_eight_lane_sums(out, first, lane, fx, fy, fz);
  add_rows(out, vint(slots + block), vrow{outer_wear, inner_wear, 0.f, 0.f}, lane == 0);
  if (ENERGY) {
    const vrow sums = {lane_sum(totals[0]) + start, lane_sum(totals[1]) + start, lane_sum(totals[2]) + start,
                       lane_sum(totals[3]) + start};
    add_rows(out, vint(slots + slots / BLOCK + block), sums, lane == 0);
  }
}

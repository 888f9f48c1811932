// Forces of any pair function over a schedule. One group owns one block of left atoms, which all
// lanes see, and a lane owns one right atom.
//
// Most entries of a list with a skin are out of the cutoff of all eight left atoms. With COMPACT
// these are dropped first, and the rest are stacked in scratch, so that every lane has work to do.
//
// `out` has a row of force for each slot, then one for each block with how much of the outer and
// inner skins it has used, then with ENERGY one for each block with three energies and the sum of
// r . f, and lastly three for each of the VIRIAL_PARTS partial sums of the virial tensor.
#include "schedule.h"
#include "header.h"
#include "left_block.h"

struct Left { float w, a, b; };
struct Right { vfloat w, a, b; };
#include "pair"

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

struct Sums {
  vfloat x[BLOCK], y[BLOCK], z[BLOCK], totals[4];
#if VIRIAL_PARTS
  SymmetricSum virial;
#endif
};

// The right atom of slot j in each `real` lane against the left atoms.
// With MASKED, `mask` has a bit for each left atom that it does not meet.
template <bool MASKED>
FN void meet_left(const SHARED float* left, vrow b, vint j, vint mask, vbool real, float cutoff,
                  const DEVICE float* parameters, const DEVICE float* table, DEVICE float* out, LOCAL Sums& sums) {
  const Two<vfloat> p = gather_twos(parameters, j);
  b.x = where(real, b.x, vfloat(-FAR_AWAY));
  vvec3 on_right = {0.f, 0.f, 0.f};
  UNROLL for (int i = 0; i < BLOCK; i++) {
    const SHARED float* a = left + 8 * i;
    const vvec3 d = {b.x - a[0], b.y - a[1], b.z - a[2]};
    const vfloat r2 = squared_length(d);  // so every variant of this kernel takes the same pairs
    vbool meets = r2 < cutoff * cutoff;
    if (MASKED) meets = meets & ((mask & (1 << i)) == 0);
    vfloat energy[3] = {0.f, 0.f, 0.f};
    const vfloat f = where(meets, pair(r2, Left{a[3], a[4], a[5]}, Right{b.w, p.x, p.y}, table, energy), vfloat(0.f));
    on_right = on_right + d * f;
    sums.x[i] -= f * d.x, sums.y[i] -= f * d.y, sums.z[i] -= f * d.z;
    if (ENERGY) {
      UNROLL for (int k = 0; k < 3; k++) sums.totals[k] += where(meets, energy[k], vfloat(0.f));
      sums.totals[3] += f * r2;
    }
#if VIRIAL_PARTS
    add_outer_product(sums.virial, d, f);
#endif
  }
  add_rows(out, j, with_w(on_right, 0.f), real);
}

KERNEL pair_forces(Group block, vint lane, Scratch scratch, IN(float) rows, IN(float) parameters, IN(float) table,
                   IN(float) header, IN(int) blocks, IN(int) entries, IN(float) outer_reference,
                   IN(float) inner_reference, SUM(float) out, int slots) {
  const Matrix box = load_matrix(header);
  const float cutoff = header[CUTOFF];
  const int first = BLOCK * block, masked = blocks[4 * block + 1], count = blocks[4 * block + 2];
  const DEVICE int* masks = entries + blocks[4 * block];
  const DEVICE int* right = masks + masked;

  const float outer_used = count < 0 ? FAR_AWAY : skin_used(rows, outer_reference, block, lane, box, header[OUTER + LIMIT]);
  const float inner_used = skin_used(rows, inner_reference, block, lane, box, header[INNER + LIMIT]);
  const bool valid = max(outer_used, inner_used) <= 1.f;
  const float start = valid ? 0.f : not_a_number();

  Scratch near = scratch, left = scratch + LEFT_WORDS, stack = left + 8 * BLOCK;
  SHARED int* stacked_slots = (SHARED int*)(stack + 4 * STACK);
  const vec3 origin = load_left(rows, block, header, lane, near);
  UNROLL for (int i = 0; i < BLOCK; i += LANES) {
    const vint at = (i + lane) & (BLOCK - 1);
    const vbool own = i + lane < BLOCK;
    const vrow a = gather_rows(rows, first + at);
    const Two<vfloat> p = gather_twos(parameters, first + at);
    scatter(left, 8 * at, a.x - origin.x, own), scatter(left + 1, 8 * at, a.y - origin.y, own);
    scatter(left + 2, 8 * at, a.z - origin.z, own), scatter(left + 3, 8 * at, a.w, own);
    scatter(left + 4, 8 * at, p.x, own), scatter(left + 5, 8 * at, p.y, own);
  }

  Sums sums;
  UNROLL for (int i = 0; i < BLOCK; i++) sums.x[i] = sums.y[i] = sums.z[i] = start;
  UNROLL for (int k = 0; k < 4; k++) sums.totals[k] = start;
#if VIRIAL_PARTS
  sums.virial = symmetric_sum(start);
#endif

  const vint itself = first | (NO_IMAGE << SLOT_BITS);  // stands in past the last entry
  vint ahead = load(right, lane);                       // loaded early, as the gather waits for it
  int next = 0;
  group_barrier();
  for (; next < masked; next += LANES) {
    const vbool real = next + lane < count;
    const vint entry = where(real, ahead, itself), mask = where(next + lane < masked, load(masks + next, lane), vint(0));
    ahead = load(right + next + LANES, lane);
    meet_left<true>(left, gather_right(rows, entry, near, origin), entry & SLOT_MASK, mask, real, cutoff, parameters,
                    table, out, sums);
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
        next += LANES;
        ahead = load(right + next, lane);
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
    meet_left<false>(left, b, j, j, real, cutoff, parameters, table, out, sums);
  }

  if (count != 0 || !valid) add_eight_lane_sums(out, first, lane, sums.x, sums.y, sums.z);
  add_rows(out, vint(slots + block), vrow{outer_used, inner_used, 0.f, 0.f}, lane == 0);
  if (ENERGY) {
    const vrow totals = {lane_sum(sums.totals[0]), lane_sum(sums.totals[1]), lane_sum(sums.totals[2]),
                         lane_sum(sums.totals[3])};
    add_rows(out, vint(slots + slots / BLOCK + block), totals, lane == 0);
  }
#if VIRIAL_PARTS
  const Matrix virial = over_lanes(sums.virial);
  const int part = slots + (ENERGY ? 2 : 1) * (slots / BLOCK) + 3 * (block % VIRIAL_PARTS);
  add_rows(out, vint(part), with_w(in_all_lanes(virial.a), 0.f), lane == 0);
  add_rows(out, vint(part + 1), with_w(in_all_lanes(virial.b), 0.f), lane == 0);
  add_rows(out, vint(part + 2), with_w(in_all_lanes(virial.c), 0.f), lane == 0);
#endif
}

// Forces of any pair function over a schedule. A group has one block of left atoms, which all
// lanes see, and a lane owns one right atom.
//
// `out` has a row of force for each slot, then one for each block with how much of the outer and
// inner skins it has used, then with ENERGY one for each block with three energies and the sum of
// r . f, and lastly three for each of the VIRIAL_PARTS partial sums of the virial tensor.
#include "schedule.h"
#include "header.h"
#include "left_block.h"
#include "skin_used.h"
#include "add_virial.h"

struct Left { float w, a, b; };
struct Right { vfloat w, a, b; };
#include "pair"

struct Sums {
  vfloat x[BLOCK], y[BLOCK], z[BLOCK], totals[4];
#if VIRIAL_PARTS
  SymmetricSum virial;
#endif
};

// A source that defines WITHOUT_B has `pair_without_b`, which is quicker for a left atom whose b is zero.
// A GPU puts those last in scratch, and uses it for the second half of a block that has enough of them.
#if defined(WITHOUT_B) && !ON_HOST
#define SORTS_LEFT 1
#else
#define SORTS_LEFT 0
#define pair_without_b pair
#endif

// The right atom b in each lane against half of the left atoms, from FIRST on.
// With MASKED, `mask` has a bit for each left atom that it does not meet.
template <bool MASKED, int FIRST, bool HAS_B>
FN void meet_half(const SHARED float* left, vrow b, Right j, vint mask, float cutoff, const DEVICE float* table,
                  LOCAL vvec3& on_right, LOCAL Sums& sums) {
  UNROLL for (int i = FIRST; i < FIRST + BLOCK / 2; i++) {
    const SHARED float* a = left + 8 * i;
    const vvec3 d = {b.x - a[0], b.y - a[1], b.z - a[2]};
    const vfloat r2 = squared_length(d);  // so every variant of this kernel takes the same pairs
    vbool meets = r2 < cutoff * cutoff;
    if (MASKED) meets = meets & ((mask & (SORTS_LEFT ? as_int(a[6]) : 1 << i)) == 0);
    vfloat energy[3] = {0.f, 0.f, 0.f};
    const Left own = {a[3], a[4], a[5]};
    const vfloat any_f = HAS_B ? pair(r2, own, j, table, energy) : pair_without_b(r2, own, j, table, energy);
    const vfloat f = where(meets, any_f, vfloat(0.f));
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
}

// The right atom of slot j in each `real` lane against the left atoms.
template <bool MASKED>
FN void meet_left(const SHARED float* left, bool few_have_b, vrow b, vint j, vint mask, vbool real, float cutoff,
                  const DEVICE float* parameters, const DEVICE float* table, DEVICE float* out, LOCAL Sums& sums) {
  const Two<vfloat> p = gather_twos(parameters, j);
  const Right right = {b.w, p.x, p.y};
  b.x = where(real, b.x, vfloat(-FAR_AWAY));
  vvec3 on_right = {0.f, 0.f, 0.f};
  if (!MASKED && few_have_b) meet_half<MASKED, BLOCK / 2, false>(left, b, right, mask, cutoff, table, on_right, sums);
  else meet_half<MASKED, BLOCK / 2, true>(left, b, right, mask, cutoff, table, on_right, sums);
  meet_half<MASKED, 0, true>(left, b, right, mask, cutoff, table, on_right, sums);
  add_rows(out, j, with_w(on_right, 0.f), real);
}

#define IN_TURNS 0
#define STRIPS (LANES == 16 ? 1 : 2)

KERNEL pair_forces(Group group, vint lane, Scratch scratch, IN(float) rows, IN(float) parameters, IN(float) table,
                   IN(float) header, IN(int) blocks, IN(int) entries, IN(float) outer_reference,
                   IN(float) inner_reference, SUM(float) out, int slots, int halvings) {
#include "share.h"
  const Matrix box = load_matrix(header);
  const float cutoff = header[CUTOFF];

  const float outer_used = count < 0 ? FAR_AWAY : skin_used(rows, outer_reference, block, lane, box, header[OUTER + LIMIT]);
  const float inner_used = skin_used(rows, inner_reference, block, lane, box, header[INNER + LIMIT]);
  const bool valid = max(outer_used, inner_used) <= 1.f;
  const float start = valid ? 0.f : not_a_number();

  Scratch near = scratch, left = scratch + LEFT_WORDS, stack = left + 8 * BLOCK;
  SHARED int* stacked_slots = (SHARED int*)(stack + 4 * STACK);
  const vec3 origin = load_left(rows, block, header, lane, near);
  bool few_have_b = false;
  UNROLL for (int i = 0; i < BLOCK; i += LANES) {
    vint at = (i + lane) & (BLOCK - 1);
    const vbool own = i + lane < BLOCK;
    const vrow a = gather_rows(rows, first + at);
    const Two<vfloat> p = gather_twos(parameters, first + at);
#if SORTS_LEFT
    const int bit = 1 << at, with_b = ballot(own & (p.y != 0.f)), before = popcount(with_b & (bit - 1));
    few_have_b = popcount(with_b) <= BLOCK / 2;
    at = p.y != 0.f ? before : BLOCK - 1 - (at - before);
    scatter(left + 6, 8 * at, as_float(bit), own);
#endif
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

#define MEET(MASKED, b, j, mask, real) meet_left<MASKED>(left, few_have_b, b, j, mask, real, cutoff, parameters, table, out, sums)
#include "walk_entries.h"

#if SORTS_LEFT
  const row on_left = {eight_lane_sums(sums.x, lane), eight_lane_sums(sums.y, lane), eight_lane_sums(sums.z, lane), 0.f};
  add_rows(out, first + lowest_set_bit(as_int(left[8 * (lane / 4) + 6])), on_left, lane % 4 == 0 && (count != 0 || !valid));
#else
  if (count != 0 || !valid) add_eight_lane_sums(out, first, lane, sums.x, sums.y, sums.z);
#endif
  if (leads) add_rows(out, vint(slots + block), vrow{outer_used, inner_used, 0.f, 0.f}, lane == 0);
  if (ENERGY) {
    const vrow totals = {lane_sum(sums.totals[0]), lane_sum(sums.totals[1]), lane_sum(sums.totals[2]),
                         lane_sum(sums.totals[3])};
    add_rows(out, vint(slots + slots / BLOCK + block), totals, lane == 0);
  }
#if VIRIAL_PARTS
  add_virial(out, slots + (ENERGY ? 2 : 1) * (slots / BLOCK) + 3 * (block % VIRIAL_PARTS), lane, sums.virial);
#endif
}

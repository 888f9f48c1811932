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

#define IN_TURNS 0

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

#define MEET(MASKED, b, j, mask, real) meet_left<MASKED>(left, b, j, mask, real, cutoff, parameters, table, out, sums)
#include "walk_entries.h"

  if (count != 0 || !valid) add_eight_lane_sums(out, first, lane, sums.x, sums.y, sums.z);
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

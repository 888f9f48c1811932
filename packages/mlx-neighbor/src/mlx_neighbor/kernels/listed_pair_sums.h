// A general pair function over a schedule. A group has one block of left atoms.
// `out` starts with a row for each block, with how much of the outer and inner skins it has used.
#include "schedule.h"
#include "header.h"
#include "left_block.h"
#include "skin_used.h"
#include "add_virial.h"
#include "general_pair.h"

// Padding stands for atom 0.
FN Atom atom_in(vint slot, const DEVICE int* atoms, const DEVICE float* rows) {
  return {max(gather(atoms, slot), vint(0)), slot, gather_rows(rows, slot)};
}

// An idle lane's x is whatever scratch held, and zero times NaN would spoil a sum.
FN vvec3 position_if(vrow b, vbool real) { return {where(real, b.x, vfloat(-FAR_AWAY)), b.y, b.z}; }

// A schedule masks both exclusions and the pairs within a block that belong to another entry.
FN vint parted_mask(vint mask, vint entry, int first) {
  const vint j = entry - (first | (NO_IMAGE << SLOT_BITS));
  vint repeats = 0;
  UNROLL for (int i = 0; i < BLOCK; i++) repeats |= where((j >= 0) & (j <= i), vint(1 << i), vint(0));
  return repeats | (mask << BLOCK);
}

#define IN_TURNS 1
#define STRIPS 1

KERNEL listed_pair_sums(Group group, vint lane, Scratch scratch, IN(float) rows, IN(int) atoms, IN(float) header,
                        IN(int) blocks, IN(int) entries, IN(float) outer_reference, IN(float) inner_reference,
#include "parameters"
                        SUM(float) skins, int slots, int halvings) {
#include "share.h"
#include "inputs"
  const Matrix box = load_matrix(header);
  const float cutoff = header[CUTOFF];
  const Space space = {box, box, cutoff};
  DEVICE float* out = skins + 4 * (slots / BLOCK);

  const float outer_used = count < 0 ? FAR_AWAY : skin_used(rows, outer_reference, block, lane, box, header[OUTER + LIMIT]);
  const float inner_used = skin_used(rows, inner_reference, block, lane, box, header[INNER + LIMIT]);
  if (leads) add_rows(skins, vint(block), vrow{outer_used, inner_used, 0.f, 0.f}, lane == 0);
  Sums sums;
  start_sums(sums, max(outer_used, inner_used) <= 1.f ? 0.f : not_a_number());

  Scratch near = scratch, left = scratch + LEFT_WORDS, stack = left + LEFT_STRIDE * BLOCK;
  SHARED int* stacked_slots = (SHARED int*)(stack + 4 * STACK);
  const vec3 origin = load_left(rows, block, header, lane, near);
  UNROLL for (int i = 0; i < BLOCK; i += AT_ONCE) {
    const Atom a = atom_in(first + i + (lane & (AT_ONCE - 1)), atoms, rows);
    store_left(left, i, lane, xyz(a.row) - in_all_lanes(origin), a, in);
  }

#define MASK_true(mask) (WITH_EXCLUDED ? parted_mask(mask, entry, first) : mask)
#define MASK_false(mask) mask
#define MEET(MASKED, b, j, mask, real) \
  meet_left<MASKED>(left, position_if(b, real), atom_in(j, atoms, rows), MASK_##MASKED(mask), real, space, in, out, slots, sums)
#include "walk_entries.h"

  UNROLL for (int i = 0; i < BLOCK; i += AT_ONCE) {
    const vint slot = first + i + (lane & (AT_ONCE - 1));
    const vbool real = lane < AT_ONCE, own = (lane < (leads ? AT_ONCE : 0)) & (gather(atoms, slot) >= 0);
    add_left(i, lane, atom_in(slot, atoms, rows), real, own, in, out, slots, sums);
  }
  add_totals(block, slots / BLOCK, lane, out + 4 * PLANES * slots, sums);
}

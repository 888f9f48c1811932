// A general pair function over all pairs. One group owns one tile: a block of left atoms against a run
// of right atoms. A row of `tiles` has where the block starts in `order`, where the run starts and
// ends, and where its masks start, or -1. `order` lists atoms, and has -1 for padding.
#include "schedule.h"
#include "squared_length.h"
#include "add_virial.h"
#include "general_pair.h"

FN Atom atom_of(vint listed, const DEVICE float* rows) {
  const vint index = max(listed, vint(0));
  return {index, index, gather_rows(rows, index)};
}

FN vvec3 position_of(Atom a, const DEVICE float* corrections, vec3 origin) {
  const vvec3 position = xyz(a.row) - in_all_lanes(origin);
  if (!CORRECTED) return position;
  return position + xyz(gather_rows(corrections, a.index));
}

KERNEL all_pair_sums(Group tile, vint lane, Scratch left, IN(float) rows, IN(float) corrections, IN(float) box,
                     IN(int) tiles, IN(int) order, IN(int) masks,
#include "parameters"
                     SUM(float) out, int atoms, int count, float cutoff) {
#include "inputs"
  const DEVICE int* block = order + tiles[4 * tile];
  const int begin = tiles[4 * tile + 1], end = tiles[4 * tile + 2], first_mask = tiles[4 * tile + 3];
  Space space = {};
  space.cutoff = cutoff;
  if (NEAREST_IMAGE) space.box = load_matrix(box), space.back = inverse(space.box);

  // Corrections only help beside a near origin. That of least size costs no left atom any digits.
  vec3 origin = {0.f, 0.f, 0.f};
  int padding = 0;
  UNROLL for (int i = 0; i < BLOCK; i++) {
    padding |= block[i] < 0 ? 1 << i : 0;
    const vec3 a = xyz(load_row(rows, block[i] < 0 ? block[0] : block[i]));
    if (CORRECTED && (i == 0 || dot(a, a) < dot(origin, origin))) origin = a;
  }
  UNROLL for (int i = 0; i < BLOCK; i += AT_ONCE) {
    const Atom a = atom_of(gather(block + i, lane & (AT_ONCE - 1)), rows);
    store_left(left, i, lane, position_of(a, corrections, origin), a, in);
  }
  Sums sums;
  start_sums(sums, 0.f);
  group_barrier();

  for (int next = begin; next < end; next += LANES) {
    const vint listed = load(order + next, lane);
    const vbool real = listed >= 0;
    if (!any(real)) break;
    const Atom right = atom_of(listed, rows);
    const vvec3 b = position_of(right, corrections, origin);
    if (LIMITED) {
      vbool beyond = real;
      UNROLL for (int i = 0; i < BLOCK; i++)
        beyond = beyond & (squared_length(separation(left + LEFT_STRIDE * i, b, space)) >= cutoff * cutoff);
      if (!any(real & !beyond)) continue;
    }
    const vint mask = first_mask < 0 ? vint(padding) : load(masks + first_mask + next - begin, lane) | padding;
    meet_left<true>(left, b, right, mask, real, space, in, out, atoms, sums);
  }

  UNROLL for (int i = 0; i < BLOCK; i += AT_ONCE) {
    const vint listed = gather(block + i, lane & (AT_ONCE - 1));
    const vbool real = (lane < AT_ONCE) & (listed >= 0);
    // An atom's own terms go with the tile in which it meets itself.
    const vint place = tiles[4 * tile] + lane;
    add_left(i, lane, atom_of(listed, rows), real, real & (place >= begin) & (place < end), in, out, atoms, sums);
  }
  add_totals(tile, count, lane, out + 4 * PLANES * atoms, sums);
}

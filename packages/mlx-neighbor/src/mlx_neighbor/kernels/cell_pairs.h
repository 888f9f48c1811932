// Lists the pairs of one atom. One group owns the atom in one slot. A lane owns first one run, to
// see whether it is within reach, and then one candidate of each run that is.
//
// `local` is x, y and z from the corner of the atom's cell. `labels` is its image along each box
// vector, its number and its cell. Both have a row of `stride` for each of these. A cell has a range
// of runs, and a run is a range of slots, with a shift and the offset from corner to corner.
// `bounds` has six rows of `run_stride`: the least x, y and z in each run, then the greatest.
//
// The kernel runs twice: to count and, given the `total` and the running sum `through`, to write.
// `shifts` is (3, total). Both passes round alike, and so do both directions of a pair.
#include "squared_length.h"

// Whether an atom meets its own image at this shift. A half list takes one of two opposite images.
FN bool meets_itself(int a, int b, int c, bool halved) {
  const int leading = a != 0 ? a : b != 0 ? b : c;
  return halved ? leading > 0 : leading != 0;
}

// Along one axis, from x to the interval that each lane's run takes up.
FN vfloat gap(const DEVICE float* least, int run_stride, vint lane, float x) {
  return max(max(load(least, lane) - x, x - load(least + 3 * run_stride, lane)), vfloat(0.f));
}

// Pairs wait in scratch, in four rows of STACK, as a few whole stores beat many short ones.
FN void write_out(const SHARED int* stack, int count, vint lane, int i, int at, int total, DEVICE int* first,
                  DEVICE int* second, DEVICE int* shifts) {
  group_barrier();
  for (int k = 0; k < count; k += LANES) {
    const vbool real = k + lane < count;
    store(first + at + k, lane, vint(i), real);
    store(second + at + k, lane, load_scratch(stack + k, lane), real);
    UNROLL for (int axis = 0; axis < 3; axis++)
      store(shifts + axis * total + at + k, lane, load_scratch(stack + (axis + 1) * STACK + k, lane), real);
  }
  group_barrier();
}

KERNEL cell_pairs(Group slot, vint lane, Scratch scratch, IN(float) local, IN(int) labels, IN(float) bounds,
                  IN(int) of_cell, IN(int) slots, IN(int) run_shifts, IN(float) offsets, IN(int) excluded_starts,
                  IN(int) excluded, IN(int) through, OUT(int) counts, OUT(int) first, OUT(int) second,
                  OUT(int) shifts, int stride, int run_stride, int halved, int excluding, int total, float reach) {
  const bool writing = total > 0;
  const DEVICE int* atoms = labels + 3 * stride;
  const int i = atoms[slot], cell = labels[4 * stride + slot], runs_end = of_cell[2 * cell + 1];
  const vec3 own = {local[slot], local[stride + slot], local[2 * stride + slot]};
  const int excluded_begin = excluding ? excluded_starts[i] : 0, excluded_end = excluding ? excluded_starts[i + 1] : 0;
  const int start = writing && i > 0 ? through[i - 1] : 0, least = halved ? i : 0;

  SHARED int* stack = (SHARED int*)scratch;
  int found = 0, written = 0;
  for (int runs = of_cell[2 * cell]; runs < runs_end; runs += LANES) {
    const vvec3 away = {gap(bounds + runs, run_stride, lane, own.x),
                        gap(bounds + run_stride + runs, run_stride, lane, own.y),
                        gap(bounds + 2 * run_stride + runs, run_stride, lane, own.z)};
    int todo = ballot((squared_length(away) < 1.001f * reach * reach) & (runs + lane < runs_end));
    for (; todo; todo = to_int(uint(todo) & (uint(todo) - 1u))) {
      const int run = runs + lowest_set_bit(todo), begin = slots[2 * run], end = slots[2 * run + 1];
      const vec3 offset = load_vec3(offsets, run);
      const DEVICE int* shift = run_shifts + 3 * run;
      const int skipped = meets_itself(shift[0], shift[1], shift[2], halved != 0) ? -1 : i;
      // A cell's atoms ascend, so a half list can stop early by going backwards.
      for (int top = end; top > begin && atoms[top - 1] >= least; top -= LANES) {
        const int at = max(top - LANES, begin);
        const vvec3 d = {(load(local + at, lane) - own.x) + offset.x,
                         (load(local + stride + at, lane) - own.y) + offset.y,
                         (load(local + 2 * stride + at, lane) - own.z) + offset.z};
        const vfloat r2 = squared_length(d);
        const vint j = load(atoms + at, lane);
        vbool keep = (r2 < reach * reach) & (lane < top - at) & (j >= least) & (j != skipped);
        if (writing || excluding) {
          const vint a = load(labels + at, lane) + (shift[0] - labels[slot]);
          const vint b = load(labels + stride + at, lane) + (shift[1] - labels[stride + slot]);
          const vint c = load(labels + 2 * stride + at, lane) + (shift[2] - labels[2 * stride + slot]);
          for (int k = excluded_begin; k < excluded_end; k++) {
            const DEVICE int* e = excluded + 4 * k;
            keep = keep & ((j != e[3]) | (a != e[0]) | (b != e[1]) | (c != e[2]));
          }
          if (writing) {
            const int bits = ballot(keep);
            SHARED int* next = stack + (found - written);
            append_loosely(next, lane, j, keep, bits), append_loosely(next + STACK, lane, a, keep, bits);
            append_loosely(next + 2 * STACK, lane, b, keep, bits), append_loosely(next + 3 * STACK, lane, c, keep, bits);
          }
        }
        found += popcount(ballot(keep));
        if (writing && found - written > STACK - LANES) {
          write_out(stack, found - written, lane, i, start + written, total, first, second, shifts);
          written = found;
        }
      }
    }
  }
  if (writing) write_out(stack, found - written, lane, i, start + written, total, first, second, shifts);
  store(counts + i, lane, vint(found), lane == 0);
}

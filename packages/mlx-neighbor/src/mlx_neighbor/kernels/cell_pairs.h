// Lists the pairs of one atom. One group owns the atom in one slot, and a lane one candidate.
//
// `local` is x, y and z from the corner of the atom's cell. `labels` is its image along each box
// vector, its number and its cell. Both have a row of `stride` for each of these. A cell has a range
// of runs, and a run is a range of slots, with a shift and the offset from corner to corner.
//
// The kernel runs twice: to count and, given the `total` and the running sum `through`, to write.
// `shifts` is (3, total). Both passes round alike, and so do both directions of a pair.

// Whether an atom meets its own image at this shift. A half list takes one of two opposite images.
FN bool meets_itself(int a, int b, int c, bool halved) {
  const int leading = a != 0 ? a : b != 0 ? b : c;
  return halved ? leading > 0 : leading != 0;
}

KERNEL cell_pairs(Group slot, vint lane, Scratch unused, IN(float) local, IN(int) labels, IN(int) of_cell,
                  IN(int) slots, IN(int) run_shifts, IN(float) offsets, IN(int) excluded_starts, IN(int) excluded,
                  IN(int) through, OUT(int) counts, OUT(int) first, OUT(int) second, OUT(int) shifts, int stride,
                  int halved, int excluding, int total, float reach) {
  const bool writing = total > 0;
  const DEVICE int* atoms = labels + 3 * stride;
  const int i = atoms[slot], cell = labels[4 * stride + slot];
  const vec3 own = {local[slot], local[stride + slot], local[2 * stride + slot]};
  const int excluded_begin = excluding ? excluded_starts[i] : 0, excluded_end = excluding ? excluded_starts[i + 1] : 0;
  const int start = writing && i > 0 ? through[i - 1] : 0, least = halved ? i : 0;

  int found = 0;
  for (int run = of_cell[2 * cell]; run < of_cell[2 * cell + 1]; run++) {
    const int begin = slots[2 * run], end = slots[2 * run + 1];
    const vec3 offset = load_vec3(offsets, run);
    const DEVICE int* shift = run_shifts + 3 * run;
    const int skipped = meets_itself(shift[0], shift[1], shift[2], halved != 0) ? -1 : i;
    for (int at = begin; at < end; at += LANES) {
      if (atoms[min(at + LANES, end) - 1] < least) continue;  // a cell's atoms ascend
      const vvec3 d = {(load(local + at, lane) - own.x) + offset.x, (load(local + stride + at, lane) - own.y) + offset.y,
                       (load(local + 2 * stride + at, lane) - own.z) + offset.z};
      const vint j = load(atoms + at, lane);
      const vfloat r2 = fma(d.x, d.x, fma(d.y, d.y, d.z * d.z));
      vbool keep = (r2 < reach * reach) & (at + lane < end) & (j >= least) & (j != skipped);
      int bits = ballot(keep);
      if (writing || excluding) {
        if (bits == 0) continue;
        const vint a = load(labels + at, lane) + (shift[0] - labels[slot]);
        const vint b = load(labels + stride + at, lane) + (shift[1] - labels[stride + slot]);
        const vint c = load(labels + 2 * stride + at, lane) + (shift[2] - labels[2 * stride + slot]);
        for (int k = excluded_begin; k < excluded_end; k++) {
          const DEVICE int* e = excluded + 4 * k;
          keep = keep & ((j != e[3]) | (a != e[0]) | (b != e[1]) | (c != e[2]));
        }
        bits = ballot(keep);
        if (writing) {
          const int next = start + found;
          store(first + next, lane, vint(i), lane < popcount(bits));
          append(second + next, lane, j, keep, bits);
          append(shifts + next, lane, a, keep, bits);
          append(shifts + total + next, lane, b, keep, bits);
          append(shifts + 2 * total + next, lane, c, keep, bits);
        }
      }
      found += popcount(bits);
    }
  }
  store(counts + i, lane, vint(found), lane == 0);
}

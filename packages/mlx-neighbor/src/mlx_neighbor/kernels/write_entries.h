// The second pass of the search: entries, block records and the header. One group owns one block.
// `through` is the running sum of the blocks' sizes. After the stencil's rows come the box and the
// reach that it was made for, and then any region.
#include "search.h"

KERNEL write_entries(Group block, vint lane, Scratch scratch, IN(float) rows, IN(float) reference,
                     IN(float) places, IN(int) atoms, IN(int) offsets, IN(int) partners, IN(int) starts,
                     IN(int) ends, IN(float) stencil, IN(float) box, IN(int) through, IN(int) masked,
                     IN(int) modes, OUT(int) blocks, OUT(int) entries, OUT(float) header, int na, int nb, int nc,
                     int stencil_rows, int cached, int count, int capacity, float reach, float cutoff) {
  const Matrix cell = load_matrix(box);
  const int start = block ? through[block - 1] : 0, end = through[block];
  bool fits = uint(through[count - 1]) <= uint(capacity) && uint(start) <= uint(end) && uint(end) <= uint(capacity);
  if (fits) {
    const Found counted = {masked[block], end - start - 2 * masked[block]};
    const Found found = search<true>(block, lane, scratch, rows, reference, places, atoms, offsets, partners, starts,
                                     ends + na * nb, stencil, Columns{na, nb, nc, stencil_rows}, box, reach, cached,
                                     modes + block * cached, entries + start, counted);
    fits = found.masked == counted.masked && found.plain == counted.plain;
  }
  // A block that does not fit has a negative count, and no kernel computes with it.
  const vint record = where(lane == 0, vint(fits ? start : 0), where(lane == 1, vint(fits ? masked[block] : 0),
                      where(lane == 2, vint(fits ? end - start - masked[block] : -1), vint(end))));
  store(blocks + 4 * block, lane, record, lane < 4);

  if (block == 0) {  // every lane writes the same
    const DEVICE float* made_for = stencil + 4 * stencil_rows;
    const float covered = min(reach, made_for[REACH] * least_stretch(load_matrix(made_for), cell));
    for (int k = 0; k < 9; k++) header[k] = box[k];
    header[CUTOFF] = cutoff;
    describe_list(header + OUTER, box, covered, cutoff);
    describe_list(header + INNER, box, covered, cutoff);
  }
}

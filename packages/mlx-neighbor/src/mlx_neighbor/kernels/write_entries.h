// The second pass of the search: entries, block records and the header. One group owns one block.
// `before` has the running sums of the blocks' sizes. After the stencil's rows come the box and the
// reach that it was made for, and then any region.
#include "search.h"
#include "append_within.h"

// From a block's mode cache, which holds all that was counted.
FN void unpack(const DEVICE int* modes, Room room, Found counted, vint lane, DEVICE int* words) {
  for (int first = 0; first < counted.masked; first += LANES) {
    const vint k = min(first + lane, vint(counted.masked - 1));
    const vbool real = first + lane < counted.masked;
    store(words + first, lane, gather(modes, k), real);
    store(words + counted.masked + first, lane, gather(modes + room.masks, k), real);
  }
  int at = 2 * counted.masked;
  for (int first = 0; first < counted.visits; first += LANES) {
    const vint place = (room.masks + min(first + lane, vint(counted.visits - 1))) << 1;
    const vint entries = gather(modes, place), kept = gather(modes + 1, place);
    for (int k = 0; k < min(LANES, counted.visits - first); k++) {
      const int entry = from_lane(entries, k), bits = from_lane(kept, k);
      const vbool keep = bit_of_lane(bits, lane);
      append_within(2 * counted.masked + counted.plain - at, words + at, lane, entry + lane, keep, bits);
      at += popcount(bits);
    }
  }
}

KERNEL write_entries(Group block, vint lane, Scratch scratch, IN(float) rows, IN(float) reference,
                     IN(float) places, IN(int) atoms, IN(int) offsets, IN(int) partners, IN(int) starts,
                     IN(int) firsts, IN(float) stencil, IN(float) box, IN(int) before, IN(int) counts,
                     IN(int) modes, OUT(int) blocks, OUT(int) entries, OUT(float) header, int na, int nb, int nc,
                     int stencil_rows, int cached_masks, int cached_visits, int count, int capacity,
                     float reach, float cutoff) {
  const Matrix cell = load_matrix(box);
  const int start = before[block], end = before[block + 1];
  bool fits = before[count] <= capacity;
  const int masked = counts[2 * block];
  const Found counted = {masked, end - start - 2 * masked, counts[2 * block + 1]};
  const Room room = {cached_masks, cached_visits};
  if (fits && counted.masked <= room.masks && counted.visits <= room.visits) {
    unpack(modes + 2 * block * (room.masks + room.visits), room, counted, lane, entries + start);
  } else if (fits) {
    const Found found = search<true>(block, lane, scratch, rows, reference, places, atoms, offsets, partners, starts,
                                     firsts, stencil, Columns{na, nb, nc, stencil_rows}, box, reach, room,
                                     entries + start, counted);
    fits = found.masked == counted.masked && found.plain == counted.plain;
  }
  // A block that does not fit has a negative count, and no kernel computes with it.
  const vint record = where(lane == 0, vint(fits ? start : 0), where(lane == 1, vint(fits ? masked : 0),
                      where(lane == 2, vint(fits ? end - start - masked : -1), vint(end))));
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

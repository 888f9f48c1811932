// Compacts an inner list from the outer one. One group owns one block, and a lane one entry.
// A block keeps its start, and all of its masked entries.
#include "schedule.h"
#include "header.h"
#include "left_block.h"
#include "append_within.h"

KERNEL prune_entries(Group block, vint lane, Scratch left, IN(float) rows, IN(float) old_header,
                     IN(int) outer_blocks, IN(int) outer_entries, IN(int) atoms, OUT(int) blocks, OUT(int) entries,
                     OUT(float) reference, OUT(float) header, float skin) {
  const Matrix box = load_matrix(old_header);
  const float reach = old_header[CUTOFF] + skin;
  const int start = outer_blocks[4 * block], masked = outer_blocks[4 * block + 1], count = outer_blocks[4 * block + 2];
  const vec3 origin = load_left(rows, block, old_header, lane, left);
  const float wider = widened(reach, box);

  for (int k = 0; k < 2 * masked; k += LANES)
    store(entries + start + k, lane, load(outer_entries + start + k, lane), k + lane < 2 * masked);
  int kept = masked;
  vint ahead = load(outer_entries + start + 2 * masked, lane);  // loaded early, as the gather waits for it
  for (int k = masked; k < count; k += LANES) {
    const vbool real = k + lane < count;
    const vint entry = where(real, ahead, vint(NO_IMAGE << SLOT_BITS));
    ahead = load(outer_entries + start + masked + k + LANES, lane);
    const vbool keep = real & near_left(left, xyz(gather_right(rows, entry, left, origin)), wider);
    const int bits = ballot(keep);
    append_within(count - kept, entries + start + masked + kept, lane, entry, keep, bits);
    kept += popcount(bits);
  }
  const vint record = where(lane == 0, vint(start), where(lane == 1, vint(masked), vint(count < 0 ? -1 : kept)));
  store(blocks + 4 * block, lane, where(lane == 3, vint(outer_blocks[4 * block + 3]), record), lane < 4);

  UNROLL for (int first = 0; first < BLOCK; first += LANES) {
    const vint slot = BLOCK * block + ((first + lane) & (BLOCK - 1));
    const vvec3 fraction = times(xyz(gather_rows(rows, slot)), inverse(box));
    scatter_rows(reference, slot, with_w(fraction, to_float(min(gather(atoms, slot), vint(0)))), first + lane < BLOCK);
  }
  if (block == 0) {  // every lane writes the same
    for (int k = 0; k < INNER; k++) header[k] = old_header[k];
    describe_list(header + INNER, old_header, reach, old_header[CUTOFF]);
  }
}

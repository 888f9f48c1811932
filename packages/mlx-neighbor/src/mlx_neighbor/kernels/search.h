// Finds the right atoms of one block. A lane owns one candidate.
//
// A row of `stencil` is a column offset and the range of third fractions, relative to a left atom,
// in which that column can hold a neighbor. It covers half of space, and starts with the own column.
// The candidates in one column and image are consecutive slots.
//
// A first pass counts a block's words, and after a running sum a second writes them. The first keeps
// what it found in the block's mode cache, which the second unpacks. A block for which that is too small
// is searched again. It is rounded alike, as each multiply-add is an explicit fma. Should a compiler's
// options defeat that, the second pass stays within the words counted, and its counts tell.
#include "schedule.h"
#include "header.h"
#include "left_block.h"
#include "exclusions.h"
#include "region.h"

struct Columns { int na, nb, nc, stencil_rows; };
// A visit is a look at LANES consecutive candidates. `visits` counts those that found plain entries.
struct Found { int masked, plain, visits; };
// A block's mode cache has room for so many `masks`, as many masked entries, and then two words for each of
// `visits`: the entry of its first candidate, and a bit for each candidate that is a plain entry.
struct Room { int masks, visits; };
// Candidates for each lane's row of the stencil: slots from `begin` to `end`, in one image.
struct Ranges { vint begin, end, image; };

FN Ranges candidate_ranges(vrow offset, int column, float low, float high, int image_c, const DEVICE int* starts,
                           const DEVICE int* firsts, Columns grid) {
  const vint a = column / grid.nb + to_int(offset.x), b = column % grid.nb + to_int(offset.y);
  const vint image_a = where(a < 0, vint(-1), where(a < grid.na, vint(0), vint(1)));
  const vint image_b = where(b < 0, vint(-1), where(b < grid.nb, vint(0), vint(1)));
  const vint own_a = OPEN ? a : a - image_a * grid.na, own_b = OPEN ? b : b - image_b * grid.nb;
  const vbool exists = (own_a >= 0) & (own_a < grid.na) & (own_b >= 0) & (own_b < grid.nb);
  const vint other = where(exists, own_a * grid.nb + own_b, vint(0));
  const float bins = to_float(grid.nc);
  const vint from = to_int(clamp((offset.z + (low - image_c)) * bins, 0.f, bins));
  const vint to = to_int(clamp(fma(offset.w + (high - image_c), vfloat(bins), vfloat(1.f)), 0.f, bins));
  const vint base = gather(firsts, other);
  return {base + gather(starts, other * (grid.nc + 1) + from),
          where(exists, base + gather(starts, other * (grid.nc + 1) + to), vint(0)),
          encoded_image(image_a, image_b, vint(image_c))};
}

// A bit for each lane whose range holds an excluded partner. Most hold none, and need no masks.
FN int ranges_with_exclusions(Ranges r, const SHARED int* excluded, int count) {
  const vint image = r.image << SLOT_BITS, begin = image + r.begin, end = image + r.end;
  vbool holds = begin != begin;
  for (int k = 0; k < count; k++) holds = holds | ((begin <= excluded[k]) & (end > excluded[k]));
  return ballot(holds);
}

FN void note_visit(DEVICE int* words, vint lane, int entry, int bits) {
  if (ON_HOST) words[0] = entry, words[1] = bits;
  else store(words, lane, where(lane == 0, vint(entry), vint(bits)), lane < 2);
}

// With WRITE, `words` is the block's part of the entries, which has room for what was `counted`.
// Without, it is the block's mode cache.
template <bool WRITE>
FN Found search(int block, vint lane, Scratch scratch, const DEVICE float* rows, const DEVICE float* reference,
                const DEVICE float* places, const DEVICE int* atoms, const DEVICE int* offsets,
                const DEVICE int* partners, const DEVICE int* starts, const DEVICE int* firsts,
                const DEVICE float* stencil, Columns grid, const DEVICE float* cell, float reach, Room room,
                DEVICE int* words, Found counted) {
  const int most_masked = WRITE ? counted.masked : room.masks;
  Found found = {0, 0, 0};
  const int first = BLOCK * block, column = to_int(reference[4 * first + 3]);
  if (column < 0) return found;
  float low = 1.f, high = 0.f;
  UNROLL for (int i = 0; i < BLOCK; i++) {
    const row f = load_row(reference, first + i);
    const float z = REGION ? in_region(xyz(f), stencil + 4 * grid.stencil_rows + REACH + 1).z : f.z;
    if (f.w >= 0.f) low = min(z, low), high = max(z, high);
  }
  const Matrix box = load_matrix(cell);
  const float wider = widened(reach, box);
  const vec3 origin = load_left(rows, block, cell, lane, scratch);
  SHARED int* excluded = (SHARED int*)(scratch + LEFT_WORDS);
  const int exclusions = list_exclusions(block, lane, atoms, offsets, partners, places, reference, box, excluded);

  for (int row_0 = 0; row_0 < grid.stencil_rows; row_0 += LANES) {
    const vrow offset = load_rows(stencil, row_0, lane);
    for (int image_c = OPEN ? 0 : -1; image_c <= (OPEN ? 0 : 1); image_c++) {
      const vbool reached = (row_0 + lane < grid.stencil_rows) & (offset.z + low < image_c + 1.f) &
                            (offset.w + high >= image_c + 0.f) & (row_0 + lane + image_c >= 0);
      if (!any(reached)) continue;  // the own column has no image below
      Ranges r = candidate_ranges(offset, column, low, high, image_c, starts, firsts, grid);
      if (image_c == 0) r.begin = where(row_0 + lane == 0, vint(first), r.begin);
      const int own_range = row_0 == 0 && image_c == 0 ? 1 : 0;
      const int with_masks = ranges_with_exclusions(r, excluded, exclusions) | own_range;
      for (int todo = ballot(reached & (r.begin < r.end)); todo; todo = to_int(uint(todo) & (uint(todo) - 1u))) {
        const int k = lowest_set_bit(todo), end = from_lane(r.end, k), image = from_lane(r.image, k);
        const vec3 n = {(image & 3) - 1.f, ((image >> 2) & 3) - 1.f, image_c + 0.f};
        const vec3 seen_from = shifted(origin, -n, box);
        for (int slot = from_lane(r.begin, k); slot < end; slot += LANES) {
          const vvec3 b = xyz(load_rows(rows, slot, lane)) - in_all_lanes(seen_from);
          int bits = ballot(near_left(scratch, b, wider) & (slot + lane < end));
          const int entry = slot | (image << SLOT_BITS);
          if ((bits & -((with_masks >> k) & 1)) != 0) {
            vint mask = exclusion_mask(entry, lane, excluded, exclusions);
            if (k < own_range && slot < first + BLOCK) {
              const vint j = slot + lane - first;  // within the block, a pair belongs to its lower slot
              UNROLL for (int i = 0; i < BLOCK; i++) mask |= where(j <= i, vint(1 << i), vint(0));
            }
            const vbool special = bit_of_lane(bits, lane) & (mask != 0);
            const int special_bits = ballot(special), masked = found.masked + popcount(special_bits);
            if (special_bits != 0 && masked <= most_masked) {
              append(words + found.masked, lane, mask, special, special_bits);
              append(words + most_masked + found.masked, lane, entry + lane, special, special_bits);
            }
            found.masked = masked, bits &= ~special_bits;
          }
          const int plain = found.plain + popcount(bits);
          if (WRITE && plain <= counted.plain)
            append(words + 2 * counted.masked + found.plain, lane, entry + lane, bit_of_lane(bits, lane), bits);
          if (!WRITE && found.visits < room.visits) note_visit(words + 2 * (room.masks + found.visits), lane, entry, bits);
          found.plain = plain, found.visits += bits != 0 ? 1 : 0;
        }
      }
    }
  }
  return found;
}

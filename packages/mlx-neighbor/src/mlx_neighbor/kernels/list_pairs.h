// Lists the pairs of the sorted atoms. One group owns HOMES slots, and takes together those of them that
// lie in one column of bins. It gathers the atoms near these on a stack, and then tests each of its own
// against the stack, with a lane for each candidate.
//
// The kernel runs twice. With a negative `capacity` it counts each atom's pairs into `first`. Then,
// given where they start, it writes them and pads the rest; `shifts` is (3, capacity). If they do not
// fit, all is padding. Separations are exact, so both passes and both directions of a pair agree.
#include "grid.h"
#include "squared_length.h"
#include "append_within.h"

// The stack's rows. A key is twice the atom, plus one in an image in which an atom meets itself.
#define KEY 3
#define SHIFT 4
#define KIND 7
// A column is at most this many bins long, which keeps all that it sees within fixed point's range.
#define COLUMN 8

struct Search {
  const DEVICE int* sorted;
  const DEVICE int* offsets;   // of each atom's exclusions, as in excluded_images.h
  const DEVICE int* excluded;
  const DEVICE float* limits;  // the squared cutoff of each pair of species
  const DEVICE int* pair_starts;
  DEVICE int* second;
  DEVICE int* shifts;
  int stride, capacity, kinds;
  bool halved, excluding;
  float limit;
};

FN vfloat apart(vint to, int from) { return to_float(to_int(to_uint(to) - to_uint(from))); }

// `homes` has a bit for each slot after `base` that is tested, and `next` its count or place so far. A
// CPU gains by leaving out at compile time what is not needed: species and exclusions unless `special`,
// and the candidates' shifts unless `shifted`.
template <bool writing, bool shifted, bool special>
FN void test_stack(Search s, const SHARED int* stack, int height, int base, int homes, SHARED int* next, vint lane) {
  for (; homes; homes &= homes - 1) {
    const int home = lowest_set_bit(homes);
    const DEVICE int* own = s.sorted + base + home;
    const int x = own[0], y = own[s.stride], z = own[2 * s.stride], i = own[ATOM * s.stride];
    const int a = own[IMAGE * s.stride], b = own[(IMAGE + 1) * s.stride], c = own[(IMAGE + 2) * s.stride];
    const int least = s.halved ? 2 * i : -1, begin = next[home], end = writing ? s.pair_starts[i + 1] : 0;
    const int excluded_begin = s.excluding ? s.offsets[i + 1] : 0, excluded_end = s.excluding ? s.offsets[i + 2] : 0;
    DEVICE int* along_b = s.shifts + max(s.capacity, 0);
    DEVICE int* along_c = along_b + max(s.capacity, 0);
    int at = begin;
    for (const SHARED int* p = stack; p < stack + height; p += LANES) {
      const vfloat r2 = squared_length(vvec3{apart(load_scratch(p, lane), x), apart(load_scratch(p + STACK, lane), y),
                                             apart(load_scratch(p + 2 * STACK, lane), z)});
      const vint key = load_scratch(p + KEY * STACK, lane);
      vbool keep = (key > least) & (key != 2 * i) & (r2 < s.limit);
      if (special && s.kinds > 0 && any(keep)) {
        const vint kind = where(keep, load_scratch(p + KIND * STACK, lane), vint(0));
        keep = keep & (r2 < gather(s.limits + own[SPECIES * s.stride] * s.kinds, kind));
      }
      for (int e = excluded_begin; special && e < excluded_end; e++) {
        const DEVICE int* row = s.excluded + 4 * e;
        const vbool partner = keep & ((key >> 1) == row[3]);
        if (any(partner))
          keep = keep & !(partner & (load_scratch(p + SHIFT * STACK, lane) == row[0] + a) &
                          (load_scratch(p + (SHIFT + 1) * STACK, lane) == row[1] + b) &
                          (load_scratch(p + (SHIFT + 2) * STACK, lane) == row[2] + c));
      }
      const int bits = ballot(keep);
      if (writing) append_within(end - at, s.second + at, lane, key >> 1, keep, bits);
      if (writing && shifted) {
        append_within(end - at, s.shifts + at, lane, load_scratch(p + SHIFT * STACK, lane) - a, keep, bits);
        append_within(end - at, along_b + at, lane, load_scratch(p + (SHIFT + 1) * STACK, lane) - b, keep, bits);
        append_within(end - at, along_c + at, lane, load_scratch(p + (SHIFT + 2) * STACK, lane) - c, keep, bits);
      }
      at += popcount(bits);
    }
    for (int k = begin; writing && !shifted && k < at; k += LANES) {
      const vbool real = lane < at - k;
      store(s.shifts + k, lane, vint(-a), real), store(along_b + k, lane, vint(-b), real), store(along_c + k, lane, vint(-c), real);
    }
    group_barrier();
    store(next + home, lane, vint(at), lane == 0);
  }
}

FN void empty_stack(Search s, SHARED int* stack, int height, bool shifted, int base, int homes, SHARED int* next, vint lane) {
  store(stack + KEY * STACK + height, lane, vint(-1));  // which no atom meets
  group_barrier();
  const bool special = s.excluding || s.kinds > 0 || !ON_HOST;
  if (s.capacity < 0 && special) test_stack<false, false, true>(s, stack, height, base, homes, next, lane);
  else if (s.capacity < 0) test_stack<false, false, false>(s, stack, height, base, homes, next, lane);
  else if (special) test_stack<true, true, true>(s, stack, height, base, homes, next, lane);
  else if (shifted) test_stack<true, true, false>(s, stack, height, base, homes, next, lane);
  else test_stack<true, false, false>(s, stack, height, base, homes, next, lane);
  group_barrier();
}

// The homes of one column, and the box around them, from the first one's place.
struct Column { int homes, least_bin, greatest_bin; vec3 centre, half_size; };

FN Column column_of(Search s, int base, int todo, vint lane) {
  const DEVICE int* own = s.sorted + base + lowest_set_bit(todo);
  const int bin = own[(BIN + 2) * s.stride];
  int homes = 0;
  vfloat low[4], high[4];
  UNROLL for (int axis = 0; axis < 4; axis++) low[axis] = high[axis] = 0.f;
  for (int k = 0; k < HOMES; k += LANES) {
    const DEVICE int* p = s.sorted + base + k;
    const vfloat along = apart(load(p + (BIN + 2) * s.stride, lane), bin);
    const vbool in = bit_of_lane(todo >> k, lane) & (load(p + BIN * s.stride, lane) == own[BIN * s.stride]) &
                     (load(p + (BIN + 1) * s.stride, lane) == own[(BIN + 1) * s.stride]) &
                     (load(p + SYSTEM * s.stride, lane) == own[SYSTEM * s.stride]) & (along >= 0.f) & (along < to_float(COLUMN));
    homes |= ballot(in) << k;
    UNROLL for (int axis = 0; axis < 4; axis++) {
      const vfloat x = where(in, axis < 3 ? apart(load(p + axis * s.stride, lane), own[axis * s.stride]) : along, vfloat(0.f));
      low[axis] = min(low[axis], x), high[axis] = max(high[axis], x);
    }
  }
  const vec3 least = {lane_min(low[0]), lane_min(low[1]), lane_min(low[2])};
  const vec3 greatest = {lane_max(high[0]), lane_max(high[1]), lane_max(high[2])};
  return {homes, bin, bin + to_int(lane_max(high[3])), (greatest + least) * 0.5f, (greatest - least) * 0.5f};
}

FN vfloat gap(vint to, int from, float centre, float half_size) {
  return max(abs(apart(to, from) - centre) - half_size, vfloat(0.f));
}

// Searches the column of the first slot in `todo`, and returns the slots that it took.
FN int search_column(Search s, const DEVICE float* grids, bool own_grids, const DEVICE int* starts, int buckets, int base,
                     int todo, SHARED int* stack, SHARED int* next, vint lane) {
  const Column column = column_of(s, base, todo, lane);
  const DEVICE int* own = s.sorted + base + lowest_set_bit(todo);
  const int system = own[SYSTEM * s.stride], own_a = own[BIN * s.stride], own_b = own[(BIN + 1) * s.stride];
  const ivec3 from = {own[0], own[s.stride], own[2 * s.stride]};
  const DEVICE float* grid = grids + (own_grids ? system * GRID_WORDS : 0);
  const ivec3 bins = integers(load_vec3(grid + BINS, 0)), span = integers(load_vec3(grid + SPANS, 0));
  const float limit = 1.001f * s.limit;
  // A half list has no use for atoms that come before all of the column's.
  int least_key = s.halved ? 2147483647 : 0, height = 0;
  for (int homes = s.halved ? column.homes : 0; homes; homes &= homes - 1)
    least_key = min(least_key, 2 * s.sorted[ATOM * s.stride + base + lowest_set_bit(homes)]);
  bool shifted = false;
  for (int along_a = own_a - span.x; along_a <= own_a + span.x; along_a++)
    for (int along_b = own_b - span.y; along_b <= own_b + span.y; along_b++)
      for (int along_c = column.least_bin - span.z, run = 0; along_c <= column.greatest_bin + span.z; along_c += run) {
        const ivec3 image = {image_of(along_a, bins.x), image_of(along_b, bins.y), image_of(along_c, bins.z)};
        const ivec3 bin = {along_a - image.x * bins.x, along_b - image.y * bins.y, along_c - image.z * bins.z};
        const int bucket = bucket_of(system, bin.x, bin.y, bin.z, buckets);
        // A run of bins stops at the face of the cell, and at the last bucket.
        run = min(column.greatest_bin + span.z - along_c + 1, buckets - bucket);
        if (bins.z > 0) run = min(run, bins.z - bin.z);
        const int begin = starts[bucket], end = starts[bucket + run];
        if (begin == end) continue;

        Fixed offset = {0u, 0u, 0u};
        ivec3 shift = {0, 0, 0};
        if (image.x != 0 || image.y != 0 || image.z != 0) {
          offset = fixed_point(plus_multiples(origin(), floats(image), load_fine_matrix(grid + CELL)));
          shift = in_box_vectors(image, grid);
        }
        // A half list takes one of an atom's two opposite images.
        const int leading = shift.x != 0 ? shift.x : shift.y != 0 ? shift.y : shift.z;
        const int meets_itself = (s.halved ? leading > 0 : leading != 0) ? 1 : 0;
        for (int slot = begin; slot < end; slot += LANES) {
          const DEVICE int* p = s.sorted + slot;
          const vint x = to_int(to_uint(load(p, lane)) + offset.x), y = to_int(to_uint(load(p + s.stride, lane)) + offset.y);
          const vint z = to_int(to_uint(load(p + 2 * s.stride, lane)) + offset.z), c = load(p + (BIN + 2) * s.stride, lane);
          const vvec3 away = {gap(x, from.x, column.centre.x, column.half_size.x),
                              gap(y, from.y, column.centre.y, column.half_size.y),
                              gap(z, from.z, column.centre.z, column.half_size.z)};
          const vint key = to_int((to_uint(load(p + ATOM * s.stride, lane)) << 1) | to_uint(meets_itself));
          const vbool near = (squared_length(away) < limit) & (lane < end - slot) & (c >= bin.z) & (c < bin.z + run) &
                             (load(p + BIN * s.stride, lane) == bin.x) & (load(p + (BIN + 1) * s.stride, lane) == bin.y) &
                             (load(p + SYSTEM * s.stride, lane) == system) & (key >= least_key);
          const int bits = ballot(near);
          SHARED int* top = stack + height;
          append_loosely(top, lane, x, near, bits), append_loosely(top + STACK, lane, y, near, bits);
          append_loosely(top + 2 * STACK, lane, z, near, bits), append_loosely(top + KEY * STACK, lane, key, near, bits);
          if (s.capacity >= 0 || s.excluding) {
            vuint either = 0u;
            UNROLL for (int axis = 0; axis < 3; axis++) {
              const vuint along = to_uint(load(p + (IMAGE + axis) * s.stride, lane)) + to_uint(axis == 0 ? shift.x : axis == 1 ? shift.y : shift.z);
              append_loosely(top + (SHIFT + axis) * STACK, lane, to_int(along), near, bits), either |= along;
            }
            shifted |= any(near & (to_int(either) != 0));
          }
          if (s.kinds > 0) append_loosely(top + KIND * STACK, lane, load(p + SPECIES * s.stride, lane), near, bits);
          height += popcount(bits);
          if (height > STACK - 2 * LANES)
            empty_stack(s, stack, height, shifted, base, column.homes, next, lane), height = 0, shifted = false;
        }
      }
  empty_stack(s, stack, height, shifted, base, column.homes, next, lane);
  return column.homes;
}

KERNEL list_pairs(Group group, vint lane, Scratch scratch, IN(float) grids, IN(int) sorted, IN(int) starts,
                  IN(int) offsets, IN(int) excluded, IN(float) limits, IN(int) pair_starts, OUT(int) first,
                  OUT(int) second, OUT(int) shifts, int atoms, int stride, int buckets, int own_grids, int halved,
                  int excluding, int kinds, int capacity, int padding_share, float limit) {
  const Search s = {sorted, offsets, excluded, limits, pair_starts, second, shifts, stride, capacity, kinds, halved != 0, excluding != 0, limit};
  const bool writing = capacity >= 0;
  const int base = group * HOMES, slots = min(atoms - base, HOMES), total = writing ? pair_starts[atoms] : 0;
  const bool sound = starts[buckets + 1] >= 0 && (!writing || total <= capacity);
  SHARED int* stack = (SHARED int*)scratch;
  SHARED int* next = stack + (KIND + 1) * STACK;

  int todo = 0;
  for (int k = 0; k < slots; k += LANES) {
    const vbool real = k + lane < slots;
    const vint atom = where(real, load(sorted + ATOM * stride + base + k, lane), vint(0));
    store(next + k, lane, writing ? gather(pair_starts, atom) : vint(0), real);
    todo |= ballot(real & (load(sorted + ROLE * stride + base + k, lane) == 2)) << k;
  }
  for (int turn = 0; turn < HOMES && sound && todo != 0; turn++)
    todo &= ~search_column(s, grids, own_grids != 0, starts, buckets, base, todo, stack, next, lane);
  group_barrier();

  for (int home = 0; home < slots; home++) {
    const int i = sorted[ATOM * stride + base + home];
    if (!writing) store(first + i, lane, vint(next[home]), lane == 0);
    for (int at = writing && sound ? pair_starts[i] : next[home]; at < next[home]; at += LANES)
      store(first + at, lane, vint(i), at + lane < next[home]);
  }
  // Spread over the atoms, padding does not queue up at one address when gradients are summed.
  const int end = min((group + 1) * padding_share, capacity);
  for (int at = max(group * padding_share, sound ? total : 0); at < end; at += LANES) {
    const vbool real = at + lane < end;
    const vint atom = min(at % atoms + lane, vint(atoms - 1));
    store(first + at, lane, atom, real), store(second + at, lane, atom, real);
    UNROLL for (int axis = 0; axis < 3; axis++) store(shifts + axis * capacity + at, lane, vint(0), real);
  }
}

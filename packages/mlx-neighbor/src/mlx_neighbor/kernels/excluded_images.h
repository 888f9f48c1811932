// The nearest image of each excluded pair, as its shift and then the partner. One item owns one atom,
// whose partners are `partners[offsets[atom + 1] : offsets[atom + 2]]`.
#include "grid.h"

FN ivec3 field_of(const DEVICE int* located, int atom, int field) {
  const DEVICE int* p = located + FIELDS * atom + field;
  return {p[0], p[1], p[2]};
}

FN ivec3 nearest_image(const DEVICE int* located, int i, int j, const DEVICE float* grid) {
  const vec3 bins = load_vec3(grid + BINS, 0), on = {min(bins.x, 1.f), min(bins.y, 1.f), min(bins.z, 1.f)};
  const vec3 per_bin = {on.x / max(bins.x, 1.f), on.y / max(bins.y, 1.f), on.z / max(bins.z, 1.f)};
  const FineMatrix cell = load_fine_matrix(grid + CELL);
  // By bins first, as fixed point holds only short separations. If it is long even then, no image is listed.
  const vec3 apart = floats(field_of(located, j, BIN) - field_of(located, i, BIN));
  vec3 n = -rounded({apart.x * per_bin.x, apart.y * per_bin.y, apart.z * per_bin.z});
  const ivec3 p = field_of(located, i, PLACE), q = field_of(located, j, PLACE);
  const Fixed from = {to_uint(p.x), to_uint(p.y), to_uint(p.z)}, to = {to_uint(q.x), to_uint(q.y), to_uint(q.z)};
  const Fixed units = to - from + fixed_point(plus_multiples(origin(), n, cell));
  vec3 d = floats({to_int(units.x), to_int(units.y), to_int(units.z)}) * (1.f / UNIT);
  const vec3 along = times(d, load_matrix(grid + TO_BINS));
  const vec3 more = -rounded({along.x * per_bin.x, along.y * per_bin.y, along.z * per_bin.z});
  d = shifted(d, more, cell.high), n = n + more;

  vec3 best = {0.f, 0.f, 0.f};
  float least = fma(d.x, d.x, fma(d.y, d.y, d.z * d.z));
  for (int k = 0; k < 27; k++) {
    const vec3 step = {to_float(k / 9 - 1) * on.x, to_float(k / 3 % 3 - 1) * on.y, to_float(k % 3 - 1) * on.z};
    const vec3 e = shifted(d, step, cell.high);
    const float square = fma(e.x, e.x, fma(e.y, e.y, e.z * e.z));
    if (square < least) least = square, best = step;
  }
  return in_box_vectors(integers(n + best), grid) + field_of(located, j, IMAGE) - field_of(located, i, IMAGE);
}

KERNEL excluded_images(Item atom, IN(int) located, IN(float) grids, IN(int) offsets, IN(int) partners,
                       OUT(int) excluded, int own_grids) {
  const DEVICE int* own = located + FIELDS * atom;
  const DEVICE float* grid = grids + (own_grids ? own[SYSTEM] * GRID_WORDS : 0);
  for (int k = offsets[atom + 1]; k < offsets[atom + 2]; k++) {
    const int partner = partners[k];
    const DEVICE int* other = located + FIELDS * partner;
    ivec3 shift = {0, 0, 0};
    // Both directions take the lower atom's choice, which may be between two equally near images.
    if (own[ROLE] > 0 && other[ROLE] > 0 && own[SYSTEM] == other[SYSTEM])
      shift = nearest_image(located, min(atom, partner), max(atom, partner), grid) * (atom < partner ? 1 : -1);
    excluded[4 * k] = shift.x, excluded[4 * k + 1] = shift.y, excluded[4 * k + 2] = shift.z, excluded[4 * k + 3] = partner;
  }
}

// The first stage of summing each variable's shares. Each of PARTS groups takes every PARTS-th span.
#define PARTS 32

FN float part_of(const DEVICE float* shares, int count, vrow used, int part, vint lane) {
  vfloat sum = 0.f;
  for (int at = part * LANES; at < count; at += PARTS * LANES) {
    const vrow r = gather_rows(shares, min(lane + at, vint(count - 1)));
    const vfloat zero = 0.f;
    const vfloat own = where(used.x > 0.f, r.x, zero) + where(used.y > 0.f, r.y, zero) +
                       where(used.z > 0.f, r.z, zero) + where(used.w > 0.f, r.w, zero);
    sum += where(lane + at < count, own, zero);
  }
  return lane_sum(sum);
}

// x, y, z and w say which columns hold energy.
#define VARIABLE(k, shares, count, x, y, z, w) \
  if (group / PARTS == k) sum = part_of(shares, count, vrow{x, y, z, w}, group % PARTS, lane);

KERNEL sum_variables(Group group, vint lane, Scratch scratch,
#include "inputs"
                     OUT(float) parts) {
  float sum = 0.f;
#include "variables"
  scatter(parts, vint(group), vfloat(sum), lane == 0);
}

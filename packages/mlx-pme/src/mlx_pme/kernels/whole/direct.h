// The direct sum, with its own search for pairs. A team owns LANES slots, and its members share their neighbours.
//
// The slots of one column are taken together. For each column and image within the cutoff of them, a lane finds
// the run of slots at their height. Atoms of a run that are near the group's bounding box are then met by all
// lanes at once. Every pair is met from both ends, so nothing is added to another team's atoms.
// In open space the one run is the whole structure, and the law is bare.
#include "layout.h"
#include "radial.h"
#include "team_sum.h"

struct Bounds { vec3 low, high; };
FN float least(vfloat x, vbool m) { return lane_min(where(m, x, vfloat(1e30f))); }
FN Bounds bounds(vvec3 p, vbool m) {
  return {{least(p.x, m), least(p.y, m), least(p.z, m)}, {-least(-p.x, m), -least(-p.y, m), -least(-p.z, m)}};
}
FN vfloat outside(vfloat x, float low, float high) { return max(max(low - x, x - high), vfloat(0.f)); }

// The first slot from `start` to `end` whose key is at least `key`.
FN vint first_from(const DEVICE int* keys, int start, int end, vint key) {
  vint low = start;
  for (int left = end - start; left > 1; left -= left / 2)
    low = where(gather(keys, low + left / 2) < key, low + left / 2, low);
  return where(gather(keys, low) < key, low + 1, low);
}
// Whole numbers in floats: the quotient, rounded down.
FN vfloat whole_times(vfloat x, float n) { return floor((x + 0.5f) / n); }

KERNEL direct(Team team, int member, vint lane, Scratch s, IN(int) order, IN(int) keys, IN(float) slots,
              IN(int) starts, IN(float) boxes, IN(float) box_changes, IN(int) ranges, IN(int) marks,
              OUT(float) term, int atoms, int side, int layers, float alpha, float cutoff, int power,
              int excluding, int strict, float most_runs) {
  const vint slot = min(team * LANES + lane, vint(atoms - 1)), key = gather(keys, slot), atom = gather(order, slot);
  const Row<vnum> own = gather_atoms(slots, slot, atoms);
  const vrow fraction = gather_rows(slots, slot + atoms);
  const vbool exists = team * LANES + lane < atoms, charged = abs(own.w.v) + to_float(strict) != 0.f;
  const float touching = 1e-14f * cutoff * cutoff, height = to_float(layers);
  Term<vnum> sum = term_of(fixed(vfloat(0.f)));
  vbool waiting = exists, spoilt = lane < 0;
  int turn = 0;

  for (int left = ballot(waiting); left != 0; left = ballot(waiting)) {
    const int leader = lowest_set_bit(left), column = from_lane(key, leader) / layers;
    const int structure = column / (side * side);
    const vbool active = waiting & (key < (column + 1) * layers);
    waiting = waiting & !active;
    const Cell cell = load_cell(boxes, box_changes, structure);
    const int start = starts[structure], end = starts[structure + 1], counts = to_int(from_lane(fraction.w, leader));
    const float nx = to_float(counts % 1024), ny = to_float(counts / 1024);
    const float screening = cell.open ? 0.f : alpha, reach = cell.open ? 3e38f : cutoff * cutoff;

    const Bounds space = bounds(values(xyz(own)), active), within = bounds(xyz(fraction), active);
    const vec3 margin = norms(cell.reciprocal) * (1.001f * cutoff) + thrice(1e-5f);
    const vec3 low = within.low - margin, high = within.high + margin;
    vec3 first = {floor(low.x * nx), floor(low.y * ny), floor(low.z)};
    vec3 last = {floor(high.x * nx), floor(high.y * ny), floor(high.z)};
    if (cell.open) first = last = thrice(0.f);
    const vec3 span = last - first + thrice(1.f);
    if (!(span.x * span.y * span.z <= most_runs)) {
      spoilt = spoilt | active;
      continue;
    }
    const int runs = to_int(span.x * span.y * span.z);

    for (int first_run = 0; first_run < runs; first_run += LANES) {
      const vfloat run = to_float(min(first_run + lane, vint(runs - 1)));
      const vfloat line = whole_times(run, span.z), plane = whole_times(line, span.y);
      const vfloat cx = first.x + plane, cy = first.y + (line - plane * span.y);
      const vvec3 images = {whole_times(cx, nx), whole_times(cy, ny), first.z + (run - line * span.z)};
      const vint base = ((to_int(cx - images.x * nx) + structure * side) * side + to_int(cy - images.y * ny)) * layers;
      const vint bottom = to_int(clamp((low.z - images.z) * height, 0.f, height - 1.f));
      const vint top = to_int(clamp((high.z - images.z) * height, 0.f, height - 1.f));
      const vint begins = first_from(keys, start, end, base + bottom);
      const vint ends = first_from(keys, start, end, base + top + 1);

      for (int k = 0; k < min(runs - first_run, LANES); k++) {
        const int begin = from_lane(begins, k), stop = from_lane(ends, k);
        const vec3 image = {from_lane(images.x, k), from_lane(images.y, k), from_lane(images.z, k)};
        const num3 shift = combined(image, cell.box);
        const vnum3 here = xyz(own) - to_lanes(shift);
        const Bounds box = {space.low - values(shift), space.high - values(shift)};

        for (int block = begin; block < stop; block += LANES) {
          if (turn++ % MEMBERS != member) continue;
          const Row<vnum> p = gather_atoms(slots, min(block + lane, vint(stop - 1)), atoms);
          const vvec3 gap = {outside(p.x.v, box.low.x, box.high.x), outside(p.y.v, box.low.y, box.high.y),
                             outside(p.z.v, box.low.z, box.high.z)};
          const vbool acts = abs(p.w.v) + abs(ANSWER(p.w)) + to_float(strict) != 0.f;  // padding does not
          for (int near = ballot((dot(gap, gap) <= reach) & acts & (block + lane < stop)); near != 0;
               near = int(uint(near) & (uint(near) - 1u))) {
            const int j = block + lowest_set_bit(near);
            const Row<num> other = load_atom(slots, j, atoms);
            const vnum3 d = to_lanes(xyz(other)) - here;
            const vnum square = dot(d, d);
            vbool counted = active & (square.v <= reach);
            if (excluding)
              for (int at = ranges[2 * j]; at < ranges[2 * j + 1]; at++)
                if (marks[4 * at + 1] == -to_int(image.x) && marks[4 * at + 2] == -to_int(image.y) &&
                    marks[4 * at + 3] == -to_int(image.z))
                  counted = counted & (atom != marks[4 * at]);
            // An atom meets itself. Two may share a place only if one has no charge, as padding does.
            const vbool together = counted & (square.v <= touching);
            if (!DUAL) spoilt = spoilt | (together & charged & (slot != j));
            counted = counted & !together;
            const Radial<vfloat> b = screened(where(counted, square.v, vfloat(cutoff * cutoff)), screening, power);
            add_pair(sum, d, square, b, kept(counted, to_lanes(other.w)));
          }
        }
      }
    }
  }

  sum.potential.v = where(spoilt, vfloat(not_a_number()), sum.potential.v);
  sum.gradient = over_members(sum.gradient, s, member, lane);
  sum.potential = over_members(sum.potential, s, member, lane);
  sum.strain.diagonal = over_members(sum.strain.diagonal, s, member, lane);
  sum.strain.off = over_members(sum.strain.off, s, member, lane);
  if (member != 0) return;
  const Term<vnum> t = with_charge(sum, own.w, power);
  scatter_numbers(term, slot, 3 * atoms, with_w(t.gradient, t.potential), exists);
  scatter_numbers(term, slot + atoms, 3 * atoms, with_w(t.strain.diagonal, t.potential), exists);
  scatter_numbers(term, slot + 2 * atoms, 3 * atoms, with_w(t.strain.off, t.potential), exists);
}

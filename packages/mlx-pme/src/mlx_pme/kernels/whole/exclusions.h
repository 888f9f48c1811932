// Takes the excluded pairs out of the reciprocal sum, and marks them for direct.h. One item owns one slot.
//
// `pairs` has each as (partner, owner) in both directions, sorted by owner and then by partner. The image that
// is excluded is chosen here alone. `marks` gets, for each entry, the partner and its image as the
// owner sees it, and `ranges` the first and the end of each slot's entries.
#include "layout.h"
#include "radial.h"

// The bare law less `screened`, which is smooth at r = 0.
FN Radial<float> smooth_part(float square, float alpha, int power) {
  const float s = square * alpha * alpha, p = to_float(power);
  if (s > 4.f) {
    const Radial<float> bare = screened(square, 0.f, power), near = screened(square, alpha, power);
    return {bare.b0 - near.b0, bare.b1 - near.b1, bare.b2 - near.b2};
  }
  // The series of the incomplete gamma function, and then the recurrence downwards.
  float series = 1.f;
  UNROLL for (int k = 18; k > 0; k--)
    series = 1.f + series * (s * (power == 1 ? 1.f / (2.5f + to_float(k)) : 1.f / (5.f + to_float(k))));
  const float source = decay(s) * gaussian_factor(alpha, power), twice = 2.f * alpha * alpha;
  const float b2 = source * twice * twice * series / (p + 4.f), b1 = (square * b2 + source * twice) / (p + 2.f);
  return {(square * b1 + source) / p, b1, b2};
}

// Whole box vectors, of which even a very skewed box needs few.
FN float steps(float x) { return floor(clamp(x, 0.f, 16.f)); }
FN vec3 steps(vec3 v) { return {steps(v.x), steps(v.y), steps(v.z)}; }

// The box vectors that make `d` shortest. None beyond `reach` of the nearest in fractions can be shorter.
FN vec3 nearest_image(vec3 d, Cell cell) {
  const Matrix box = {values(cell.box.x), values(cell.box.y), values(cell.box.z)};
  const Vec3<num3> r = cell.reciprocal;
  const vec3 f = {dot(d, values(r.x)), dot(d, values(r.y)), dot(d, values(r.z))};
  vec3 best = {-rint(f.x), -rint(f.y), -rint(f.z)};
  const vec3 first = best, rest = f + first, rounded = shifted(d, first, box);
  float least = dot(rounded, rounded);
  const vec3 reach = norms(cell.reciprocal) * sqrt(least);
  if (reach.x < 0.5f && reach.y < 0.5f && reach.z < 0.5f) return best;
  const vec3 below = steps(reach + rest), above = steps(reach - rest);
  for (float i = -below.x; i <= above.x; i += 1.f)
    for (float j = -below.y; j <= above.y; j += 1.f)
      for (float k = -below.z; k <= above.z; k += 1.f) {
        const vec3 image = first + vec3{i, j, k}, v = shifted(d, image, box);
        if (dot(v, v) < least) least = dot(v, v), best = image;
      }
  return best;
}

KERNEL exclusions(Item slot, IN(int) order, IN(int) keys, IN(float) rows, IN(float) boxes, IN(float) box_changes,
                  IN(int) pairs, OUT(float) term, OUT(int) ranges, OUT(int) marks, int atoms, int entries,
                  int keys_each, float alpha, int power) {
  const int atom = order[slot], structure = keys[atom] / keys_each;
  const Cell cell = load_cell(boxes, box_changes, structure);
  const Row<num> own = load_atom(rows, atom, atoms);
  int at = 0;
  for (int end = entries; at < end;) {
    const int middle = (at + end) / 2;
    if (pairs[2 * middle + 1] < atom) at = middle + 1;
    else end = middle;
  }
  ranges[2 * slot] = at;
  Term<num> sum = term_of(fixed(0.f));
  for (int last = atom; at < entries && pairs[2 * min(at, entries - 1) + 1] == atom; at++) {
    const int partner = clamp(pairs[2 * at], 0, atoms - 1);
    const Row<num> other = load_atom(rows, partner, atoms);
    // Both ends of a pair work on the same vector, so that they choose the same image.
    const float way = atom < partner ? 1.f : -1.f;
    const num3 apart = xyz(other) - xyz(own);
    vec3 image = thrice(0.f);
    if (!cell.open) image = nearest_image(values(apart) * way, cell) * way;
    marks[4 * at] = partner;
    marks[4 * at + 1] = to_int(image.x), marks[4 * at + 2] = to_int(image.y), marks[4 * at + 3] = to_int(image.z);
    if (partner != pairs[2 * at] || keys[partner] / keys_each != structure) sum.potential.v = not_a_number();
    if (partner == last || partner == atom || cell.open) continue;
    last = partner;
    const num3 d = apart + combined(image, cell.box);
    const num square = dot(d, d);
    add_pair(sum, d, square, smooth_part(square.v, alpha, power), -other.w);
  }
  ranges[2 * slot + 1] = at;
  store_term(term, slot, atoms, with_charge(sum, own.w, power));
}

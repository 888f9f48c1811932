// A schedule's header: the current box, and for each list what it was made for.
#include "squared_length.h"

#define HEADER_WORDS 32
#define OUTER 10  // a list has its box, its reach, and how far an atom may now move
#define INNER 21
#define REACH 9
#define LIMIT 10
#define CUTOFF 9

// No vector is shortened by more than this factor when the box changes: a lower bound on the least
// singular value of inverse(before) @ after, from Gershgorin's discs of its symmetric part.
FN float least_stretch(Matrix before, Matrix after) {
  const Matrix back = inverse(before);
  const Matrix change = {after.a - before.a, after.b - before.b, after.c - before.c};
  const vec3 a = times(back.a, change), b = times(back.b, change), c = times(back.c, change);
  const float ab = abs(a.y + b.x) / 2, ac = abs(a.z + c.x) / 2, bc = abs(b.z + c.y) / 2;
  return 1.f + min(a.x - ab - ac, min(b.y - ab - bc, c.z - ac - bc));
}

// More than the rounding error of a distance between two atoms in the box, as a part of its size.
#define ROUNDING 1e-6f
FN float size_of(Matrix box) { return sqrt(squared_length(box.a) + squared_length(box.b) + squared_length(box.c)); }

// Lists reach two roundings further than they say, so the limit may give one half back.
FN float widened(float reach, Matrix box) { return fma(2 * ROUNDING, size_of(box), reach); }
// A limit far below the rounding counts as none: against it, an ordinary move would look absurd.
FN float displacement_limit(float reach, float cutoff, Matrix box) {
  const float size = size_of(box), limit = fma(ROUNDING, size, reach - cutoff) / 2;
  return limit < ROUNDING / 8 * size ? min(limit, 0.f) : limit;
}

FN void describe_list(DEVICE float* list, const DEVICE float* box, float reach, float cutoff) {
  for (int k = 0; k < 9; k++) list[k] = box[k];
  list[REACH] = reach;
  list[LIMIT] = displacement_limit(reach, cutoff, load_matrix(box));
}

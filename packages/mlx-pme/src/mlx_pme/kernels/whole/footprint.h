// The mesh points that an atom touches along one axis, and its B-spline's weights and slopes there.
//
// Unlike ../splines.h it takes any order, and gives changes. The meshes are (structures, nx, ny, nz), with all
// their values and then, `points` further on, all their changes.
#include "layout.h"

#define MAX_ORDER 6

struct Footprint { int point[MAX_ORDER]; num weight[MAX_ORDER], slope[MAX_ORDER]; };

FN Footprint footprint(num fraction, int size, int order) {
  const float n = to_float(size), cell = clamp(floor(fraction.v * n), -1.f, n);
  num t = fraction * n;
  t.v = fma(fraction.v, n, -cell);
  Footprint f;
  UNROLL for (int k = 0; k < MAX_ORDER; k++) {
    f.point[k] = (to_int(cell) + size + k) % size;
    f.weight[k] = f.slope[k] = fixed(k == 0 ? 1.f : 0.f);
  }
  UNROLL for (int degree = 1; degree < MAX_ORDER; degree++) {
    if (degree >= order) continue;
    UNROLL for (int k = MAX_ORDER - 1; k >= 0; k--) {
      if (k > degree) continue;
      const num before = f.weight[max(k - 1, 0)] * (k == 0 ? 0.f : 1.f), here = f.weight[k];
      f.slope[k] = (before - here) * n;
      f.weight[k] = ((t + to_float(degree - k)) * before + (-t + to_float(k + 1)) * here) * (1.f / to_float(degree));
    }
  }
  return f;
}

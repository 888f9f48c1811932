// Reduces each system's cell to short vectors, and lays a grid of bins over it. One item owns one system.
//
// `boxes` has `box_words` for each system: 9, or 0 if they share one. With `lengths` it is three
// lengths. `flags` has three for each system if `flag_words` is 3, and otherwise `axes` has a bit for
// each periodic axis, or is negative if all systems share the three `flags`.
#include "grid.h"

FN FineMatrix load_box(const DEVICE float* boxes, const DEVICE float* low, bool fine, bool lengths, vec3 scale) {
  const vec3 zero = origin().low;
  Matrix high = {{boxes[0], 0.f, 0.f}, {0.f, boxes[1], 0.f}, {0.f, 0.f, boxes[2]}}, rest = {zero, zero, zero};
  if (!lengths) high = load_matrix(boxes);
  if (fine) rest = load_matrix(low);
  return {{high.a * scale.x, high.b * scale.y, high.c * scale.z}, {rest.a * scale.x, rest.b * scale.y, rest.c * scale.z}};
}

struct Edge { vec3 steps, high, low; };
FN Edge edge_of(vec3 steps, FineMatrix box) {
  const FineVector x = plus_multiples(origin(), steps, box);
  const vec3 high = x.high + x.low;
  return {steps, high, x.low - (high - x.high)};
}
FN float multiple_to_add(vec3 own, vec3 other) {
  return dot(other, other) > 0.f ? -rint(dot(own, other) / dot(other, other)) : 0.f;
}
// Adds multiples of the other two if that shortens `own`. Open rows are zero, and take no part.
FN bool shorten(LOCAL Edge& own, Edge p, Edge q, FineMatrix box) {
  const float along_p = multiple_to_add(own.high, p.high), along_q = multiple_to_add(own.high, q.high);
  // Rounding must not change a cell whose tilt is exactly one half.
  float least = 0.9999f * dot(own.high, own.high), of_p = 0.f, of_q = 0.f;
  for (int k = 0; k < 6; k++) {
    const float m = k == 0 ? along_p : k == 1 ? 0.f : k & 1 ? 1.f : -1.f;
    const float n = k == 0 ? 0.f : k == 1 ? along_q : k & 2 ? 1.f : -1.f;
    const vec3 tried = own.high + p.high * m + q.high * n;
    if (dot(tried, tried) < least) least = dot(tried, tried), of_p = m, of_q = n;
  }
  if (of_p == 0.f && of_q == 0.f) return false;
  own = edge_of(own.steps + p.steps * of_p + q.steps * of_q, box);
  return true;
}

FN vec3 unit(vec3 v) { return v * (1.f / sqrt(dot(v, v))); }
// A unit vector at right angles to p and q, either of which may be zero.
FN vec3 across(vec3 p, vec3 q) {
  if (largest(p) > 0.f && largest(q) > 0.f) return unit(cross(unit(p), unit(q)));
  const vec3 only = p + q, x = {1.f, 0.f, 0.f}, y = {0.f, 1.f, 0.f};
  if (largest(only) == 0.f) return x;
  return unit(cross(unit(only), where(abs(only.x) < abs(only.y), x, y)));
}
FN float length_or_one(vec3 v) { return largest(v) > 0.f ? sqrt(dot(v, v)) : 1.f; }
FN void put(DEVICE float* p, vec3 v) { p[0] = v.x, p[1] = v.y, p[2] = v.z; }
FN void put(DEVICE float* p, Matrix m) { put(p, m.a), put(p + 3, m.b), put(p + 6, m.c); }

// `dual` is the axis's column of the cell's inverse. Returns how many bins a search looks at along it.
FN float plan_axis(DEVICE float* grid, int axis, Edge row, vec3 dual, bool periodic, float reach, float least_bin) {
  const float width = 1.f / sqrt(dot(dual, dual));
  const float bins = periodic ? max(floor(width / least_bin), 1.f) : 1.f, stretch = periodic ? 1.f : least_bin;
  const vec3 cell = row.high * stretch, edge = cell * (1.f / bins);
  const vec3 left = {fma(-edge.x, bins, cell.x), fma(-edge.y, bins, cell.y), fma(-edge.z, bins, cell.z)};
  put(grid + CELL + 3 * axis, cell), put(grid + CELL + 9 + 3 * axis, row.low);
  put(grid + EDGES + 3 * axis, edge), put(grid + EDGES + 9 + 3 * axis, (left + row.low) * (1.f / bins));
  put(grid + STEPS + 3 * axis, row.steps);
  const vec3 to_bins = dual * (bins / stretch);
  grid[TO_BINS + axis] = to_bins.x, grid[TO_BINS + 3 + axis] = to_bins.y, grid[TO_BINS + 6 + axis] = to_bins.z;
  const float span = periodic && bins == 1.f ? floor(reach / width) + 1.f : 1.f;
  grid[BINS + axis] = periodic ? bins : 0.f, grid[SPANS + axis] = span;
  return bins <= MAX_BINS && span <= MAX_BINS ? span : not_a_number();
}

KERNEL plan_grids(Item system, IN(float) boxes, IN(float) boxes_low, IN(int) flags, OUT(float) grids, int box_words,
                  int fine_box, int lengths, int flag_words, int axes, int shared_by_a_batch, float scale, float reach,
                  float least_bin, float longest) {
  const DEVICE int* flag = flags + system * flag_words;
  const int bits = axes >= 0 ? axes : (flag[0] != 0) + 2 * (flag[1] != 0) + 4 * (flag[2] != 0);
  const vec3 on = floats({bits & 1, bits >> 1 & 1, bits >> 2 & 1});
  const DEVICE float* given = boxes + system * box_words;
  const FineMatrix box = load_box(given, boxes_low + system * box_words, fine_box != 0, lengths != 0, on * scale);

  Edge a = {{on.x, 0.f, 0.f}, box.high.a, box.low.a}, b = {{0.f, on.y, 0.f}, box.high.b, box.low.b};
  Edge c = {{0.f, 0.f, on.z}, box.high.c, box.low.c};
  // Minkowski's condition in three dimensions: no row gets shorter by adding the other two.
  int settled = 0;
  for (int turn = 0; turn < 300 && (settled < 3 || turn % 3 != 0); turn++) {
    Edge own = a;
    settled = shorten(own, b, c, box) ? 0 : settled + 1;
    a = b, b = c, c = own;
  }
  if (on.x == 0.f) a.high = across(b.high, c.high);
  if (on.y == 0.f) b.high = across(c.high, a.high);
  if (on.z == 0.f) c.high = across(a.high, b.high);

  DEVICE float* grid = grids + system * GRID_WORDS;
  put(grid + BOX, box.high), put(grid + BOX + 9, box.low);
  const Matrix cell = {a.high, b.high, c.high}, duals = inverse(cell);
  const float spans = plan_axis(grid, 0, a, {duals.a.x, duals.b.x, duals.c.x}, on.x > 0.f, reach, least_bin) +
                      plan_axis(grid, 1, b, {duals.a.y, duals.b.y, duals.c.y}, on.y > 0.f, reach, least_bin) +
                      plan_axis(grid, 2, c, {duals.a.z, duals.b.z, duals.c.z}, on.z > 0.f, reach, least_bin);

  bool differs = false, positive = shared_by_a_batch != 0, finite = true;
  for (int k = 0; k < (lengths ? 3 : 9); k++) {
    differs = differs || given[k] != boxes[k] || (fine_box && boxes_low[system * box_words + k] != boxes_low[k]);
    positive = positive && given[k] > 0.f, finite = finite && abs(given[k]) < longest;
  }
  const float edges = length_or_one(box.high.a) * length_or_one(box.high.b) * length_or_one(box.high.c);
  const bool nearly_flat = abs(determinant(cell)) < 2e-7f * edges;
  const bool sound = finite && settled >= 3 && spans > 0.f && largest(a.steps) + largest(b.steps) + largest(c.steps) < 1e7f;
  grid[NOTE] = !sound ? BAD_BOX : nearly_flat || positive ? DOUBTFUL_BOX : !bits ? OPEN : differs ? BOXES_DIFFER : PERIODIC;
}

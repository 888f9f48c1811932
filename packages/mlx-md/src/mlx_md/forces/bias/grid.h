// A function of one coordinate, as a cubic between each two nodes that has their values and slopes.
// `grid` has those two for each node. Beyond the ends the function is constant.
struct OnGrid { float value, slope; };

FN OnGrid on_grid(const DEVICE float* grid, float x, float low, float spacing, int nodes) {
  const float place = (x - low) / spacing, within = clamp(place, 0.f, to_float(nodes - 1));
  const int k = min(to_int(within), nodes - 2);
  const float t = within - to_float(k), rise = grid[2 * k + 2] - grid[2 * k];
  const float first = grid[2 * k + 1] * spacing, last = grid[2 * k + 3] * spacing;
  const float square = 3.f * rise - 2.f * first - last, cube = first + last - 2.f * rise;
  const float slope = (first + t * (2.f * square + 3.f * t * cube)) / spacing;
  return {grid[2 * k] + t * (first + t * (square + t * cube)), abs(place - within) < 0.01f ? slope : 0.f};
}

// Adds a Gaussian to a grid, at values[0]. One item owns one node. Its height is `height` times exp(-bias / `tempering`).
// The first row of `hill` is its centre and its height. A `period` of zero is none.
#include "grid.h"

KERNEL add_hill(Item node, IN(float) grid, IN(float) values, OUT(float) new_grid, OUT(float) hill, int nodes,
                float low, float spacing, float period, float width, float height, float tempering) {
  const float center = values[0], tempered = height * exp(-on_grid(grid, center, low, spacing, nodes).value / tempering);
  float off = low + spacing * to_float(node) - center;
  if (period != 0.f) off -= period * rint(off / period);
  const float value = tempered * exp(-0.5f * off * off / (width * width));
  new_grid[2 * node] = grid[2 * node] + value;
  new_grid[2 * node + 1] = grid[2 * node + 1] - value * off / (width * width);
  if (node < 8) hill[node] = node == 0 ? center : node == 1 ? tempered : 0.f;
}

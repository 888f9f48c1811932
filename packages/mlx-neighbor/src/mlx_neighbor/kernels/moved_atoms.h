// Whether a list still holds. One item owns one atom, and also looks at the system that has its number.
//
// Motion is measured from where the change of box alone would have carried the atom. `report` counts
// how often each note was met, and at USED_UP what has used up the skin. `grids` are those of the
// present boxes, and `then_grids` those of the search. Boxes are as in plan_grids.h.
#include "grid.h"

FN Matrix operator-(Matrix p, Matrix q) { return {p.a - q.a, p.b - q.b, p.c - q.c}; }
FN Matrix product(Matrix p, Matrix q) { return {times(p.a, q), times(p.b, q), times(p.c, q)}; }

KERNEL moved_atoms(Item atom, IN(float) positions, IN(float) positions_low, IN(float) grids, IN(float) then,
                   IN(float) then_low, IN(float) then_grids, IN(int) batch, SUM(float) report, int atoms, int systems,
                   int fine, int then_fine, int batched, int own_grids, float scale, float furthest, float reach,
                   float skin) {
  if (atom < systems) add(report + to_int(grids[atom * GRID_WORDS + NOTE]), 1.f);
  if (atom >= atoms) return;
  const int system = batched ? batch[atom] : 0;
  if (system < 0 || system >= (own_grids ? systems : 2147483647)) return add(report + BAD_BATCH, 1.f);
  if (!(largest(load_vec3(positions, atom)) <= furthest)) return add(report + BAD_POSITION, 1.f);

  const int at = own_grids ? system * GRID_WORDS : 0;
  const FineMatrix box = load_fine_matrix(grids + at + BOX), was = load_fine_matrix(then_grids + at + BOX);
  const Matrix change = (box.high - was.high) - (was.low - box.low);
  const FineVector x = load_position(positions, positions_low, fine != 0, atom, scale);
  const FineVector x_was = load_position(then, then_low, then_fine != 0, atom, scale);
  vec3 moved = (x.high - x_was.high) + (x.low - x_was.low);
  float room = skin;
  if (!(largest(change.a) + largest(change.b) + largest(change.c) == 0.f)) {
    const DEVICE float* grid = then_grids + at;
    const Matrix of_cell = product(load_matrix(grid + STEPS), change);
    const Matrix of_bin = {of_cell.a * (1.f / max(grid[BINS], 1.f)), of_cell.b * (1.f / max(grid[BINS + 1], 1.f)),
                           of_cell.c * (1.f / max(grid[BINS + 2], 1.f))};
    const Matrix strain = product(load_matrix(grid + TO_BINS), of_bin);
    moved = moved - times(x_was.high, strain);
    // Gershgorin's bound on the least singular value, which schedules also go by.
    const float xy = abs(strain.a.y + strain.b.x), xz = abs(strain.a.z + strain.c.x), yz = abs(strain.b.z + strain.c.y);
    const float least = min(min(strain.a.x - (xy + xz) / 2.f, strain.b.y - (xy + yz) / 2.f), strain.c.z - (xz + yz) / 2.f);
    room += reach * min(least, 0.f);
  }
  if (!(2.f * sqrt(dot(moved, moved)) <= room)) add(report + USED_UP, 1.f);
}

// Moves each atom into its box, and gives it a key to sort by. One item owns one atom.
//
// A box is cut into columns along its third vector, so wide that LANES atoms of one fill about a cube. A key
// counts structures, then `side` by `side` columns of which a box may use fewer, then `layers` along a column.
// The numbers of columns go into the fourth place of the fractional position, as nx + 1024 ny.
//
// An atom that is nowhere, or in no structure, gets a charge of NaN, which spoils the results of
// a structure: for a negative index k, those of structure -1 - k.
#include "layout.h"

FN int bin(float fraction, int bins) { return to_int(clamp(fraction * to_float(bins), 0.f, to_float(bins - 1))); }

KERNEL place(Item atom, IN(float) positions, IN(float) charges, IN(float) boxes, IN(int) batch,
             IN(float) position_changes, IN(float) charge_changes, IN(float) box_changes, OUT(int) keys,
             OUT(float) rows, int atoms, int structures, int side, int layers, float groups, float farthest) {
  const int structure = min(max(batch[atom], -1 - batch[atom]), structures - 1);
  const Cell cell = load_cell(boxes, box_changes, structure);
  const Vec3<num3> r = cell.reciprocal;
  num3 x = load_vector(positions, position_changes, atom);
  num charge = BOTH(charges[atom], charge_changes[atom]);

  const vec3 back = {-floor(dot(x, r.x).v), -floor(dot(x, r.y).v), -floor(dot(x, r.z).v)};
  const float boxes_away = abs(back.x) + abs(back.y) + abs(back.z);
  if (!cell.open) {
    const vec3 home = shifted(values(x), back, {values(cell.box.x), values(cell.box.y), values(cell.box.z)});
    x = x + combined(back, cell.box);
    x.x.v = home.x, x.y.v = home.y, x.z.v = home.z;
  }
  if (structure != batch[atom] || !(boxes_away <= (cell.open ? 1e18f : farthest))) {
    x = thrice(fixed(0.f));
    charge.v = not_a_number();
  }
  const num3 fraction = num3{dot(x, r.x), dot(x, r.y), dot(x, r.z)} * (cell.open ? 0.f : 1.f);

  // A third of a float's exponent gives its cube root to 4%.
  const float per_edge = as_float(as_int(groups * cell.per_volume.v) / 3 + 709921077);
  const vec3 per_width = norms(r);
  const float most = cell.open ? 1.f : to_float(side);
  const int nx = to_int(clamp(rint(per_edge / per_width.x), 1.f, most));
  const int ny = to_int(clamp(rint(per_edge / per_width.y), 1.f, most));

  const int column = (structure * side + bin(fraction.x.v, nx)) * side + bin(fraction.y.v, ny);
  keys[atom] = column * layers + bin(fraction.z.v, layers);
  store_numbers(rows, atom, 2 * atoms, with_w(x, charge));
  store_numbers(rows, atoms + atom, 2 * atoms, with_w(fraction, fixed(to_float(nx + 1024 * ny))));
}

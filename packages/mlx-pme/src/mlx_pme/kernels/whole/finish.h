// Adds up the terms, with the self energy and the background, and puts the atoms back in the caller's order.
// A team owns a structure. With DUAL, the three gradients are their changes.
//
// Under a strain the positions move with the box. So the derivative by the box, at fixed positions, is that by
// strain less the sum of position times gradient, taken along the reciprocal vectors.
#include "layout.h"
#include "team_sum.h"

FN Row<vnum> plus_rows(Row<vnum> sum, const DEVICE float* term, vint index, int atoms) {
  const Row<vnum> r = gather_numbers(term, index, 3 * atoms);
  return with_w(xyz(sum) + xyz(r), sum.w + r.w);
}
FN vnum3 kept(vbool m, vnum3 p) { return {kept(m, p.x), kept(m, p.y), kept(m, p.z)}; }
FN num total(vnum x, Scratch s, int member, vint lane) { return summed(over_members(x, s, member, lane)); }
FN num3 total(vnum3 p, Scratch s, int member, vint lane) {
  p = over_members(p, s, member, lane);
  return {summed(p.x), summed(p.y), summed(p.z)};
}
FN void put(DEVICE float* p, vint index, vnum3 v, vbool m) {
  scatter(p, index * 3, ANSWER(v.x), m);
  scatter(p + 1, index * 3, ANSWER(v.y), m);
  scatter(p + 2, index * 3, ANSWER(v.z), m);
}

KERNEL finish(Team structure, int member, vint lane, Scratch s, IN(int) order, IN(float) slots, IN(int) starts,
              IN(float) positions, IN(float) position_changes, IN(float) boxes, IN(float) box_changes,
              IN(float) first, IN(float) second, IN(float) third, OUT(float) energies, OUT(float) by_positions,
              OUT(float) by_charges, OUT(float) by_boxes, int atoms, int terms, float own, float background,
              float prefactor) {
  const int start = starts[structure] + member * LANES, end = starts[structure + 1];
  const Cell cell = load_cell(boxes, box_changes, structure);
  const vnum zero = fixed(vfloat(0.f));

  // A NaN in any charge or potential marks a fault, and is passed on to all results of the structure.
  vnum charges = zero;
  for (int block = start; block < end; block += MEMBERS * LANES) {
    const vint slot = min(block + lane, vint(end - 1));
    charges = charges + kept(block + lane < end, gather_atoms(slots, slot, atoms).w);
    charges.v += 0.f * (gather(first + 3, slot * 4) + gather(second + 3, slot * 4) + gather(third + 3, slot * 4));
  }
  const num net = total(charges, s, member, lane);
  const num uniform = cell.per_volume * net * (cell.open ? 0.f : 2.f * background);
  const float factor = prefactor + 0.f * net.v;

  vnum3 strain[2] = {thrice(zero), thrice(zero)};
  Vec3<vnum3> moment = thrice(thrice(zero));
  vfloat energy = 0.f, lost = 0.f;  // Kahan's sum
  for (int block = start; block < end; block += MEMBERS * LANES) {
    const vbool exists = block + lane < end;
    const vint slot = min(block + lane, vint(end - 1)), atom = gather(order, slot);
    Row<vnum> sums[3];
    UNROLL for (int k = 0; k < 3; k++) {
      sums[k] = gather_numbers(first, slot + k * atoms, 3 * atoms);
      if (terms > 1) sums[k] = plus_rows(sums[k], second, slot + k * atoms, atoms);
      if (terms > 2) sums[k] = plus_rows(sums[k], third, slot + k * atoms, atoms);
    }
    const vnum charge = gather_atoms(slots, slot, atoms).w;
    const vnum potential = sums[0].w + charge * (cell.open ? 0.f : 2.f * own) + uniform;
    const vnum3 gradient = kept(exists, xyz(sums[0]));
    put(by_positions, atom, gradient * factor, exists);
    scatter(by_charges, atom, ANSWER(potential) * factor, exists);

    const vfloat share = where(exists, charge.v * potential.v, vfloat(0.f)) - lost, more = energy + share;
    lost = (more - energy) - share;
    energy = more;
    UNROLL for (int k = 0; k < 2; k++) strain[k] = strain[k] + kept(exists, xyz(sums[k + 1]));
    vnum x[3];
    UNROLL for (int k = 0; k < 3; k++)
      x[k] = BOTH(gather(positions + k, atom * 3), gather(position_changes + k, atom * 3));
    moment = {moment.x + gradient * x[0], moment.y + gradient * x[1], moment.z + gradient * x[2]};
  }

  const float whole = total(fixed(energy), s, member, lane).v;
  const num3 d = total(strain[0], s, member, lane) - thrice(uniform * net * 0.5f);
  const num3 o = total(strain[1], s, member, lane);
  const num3 mx = total(moment.x, s, member, lane), my = total(moment.y, s, member, lane);
  const num3 mz = total(moment.z, s, member, lane);
  const Vec3<num3> rest = {num3{d.x, o.z, o.y} - mx, num3{o.z, d.y, o.x} - my, num3{o.y, o.x, d.z} - mz};
  if (member != 0) return;
  const float periodic = cell.open ? 0.f : factor;
  scatter(energies, vint(structure), vfloat(0.5f * factor * whole), lane == 0);
  put(by_boxes, vint(3 * structure), to_lanes(combined(cell.reciprocal.x, rest) * periodic), lane == 0);
  put(by_boxes, vint(3 * structure + 1), to_lanes(combined(cell.reciprocal.y, rest) * periodic), lane == 0);
  put(by_boxes, vint(3 * structure + 2), to_lanes(combined(cell.reciprocal.z, rest) * periodic), lane == 0);
}

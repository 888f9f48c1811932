// Wells on distances, angles and dihedrals between the centres of groups of atoms. One group of lanes owns one
// coordinate: it finds the centres, the coordinate and its gradient, and spreads the forces.
//
// A coordinate has 12 numbers in `table`: how many centres it has, whether each is in another molecule than the one
// before, and where each one's `members` start and the last end. A row of `members` has an atom, the first member in
// its molecule, and its weight. A row of `wells` is a half width, a force constant, and how far past the flat bottom the
// energy is harmonic. `settings` has a factor on all wells, and then their centres.
// With `nodes`, the `grid` adds to the energy.
//
// `out` has a row for each atom, and with `virial_at` three more. With `only_values` it has the coordinates instead.
#include "../restraints/links.h"
#include "grid.h"

struct Member { vint atom, anchor; vfloat weight; };

FN Member member(const DEVICE float* members, int first, int end, vint lane) {
  const vrow own = gather_rows(members, min(first + lane, vint(end - 1)));
  return {to_int(own.x), to_int(own.y), where(first + lane < end, own.z, vfloat(0.f))};
}

// As its first atom's position, and the way from there. Each molecule is in the image nearest to that atom.
FN Atom center_of(const DEVICE float* positions, const DEVICE float* members, int first, int end, vint lane,
                  const DEVICE float* box, bool periodic) {
  const vvec3 origin = in_all_lanes(xyz(load_row(positions, to_int(members[4 * first]))));
  vvec3 sum = {0.f, 0.f, 0.f};
  for (int k = first; k < end; k += LANES) {
    const Member m = member(members, k, end, lane);
    vvec3 d = xyz(gather_rows(positions, m.atom)) - origin;
    if (periodic) {
      const Matrix cell = load_matrix(box);
      d = shifted(d, rounded_image(xyz(gather_rows(positions, m.anchor)) - origin, cell), cell);
    }
    sum = sum + d * m.weight;
  }
  return {0, origin, in_all_lanes(vec3{lane_sum(sum.x), lane_sum(sum.y), lane_sum(sum.z)})};
}

KERNEL bias(Group coordinate, vint lane, Scratch scratch, IN(float) positions, IN(int) table, IN(float) members,
            IN(float) wells, IN(float) settings, IN(float) grid, IN(float) box, SUM(float) out, int periodic,
            int only_values, int virial_at, int nodes, float low, float spacing) {
  const DEVICE int* own = table + 12 * coordinate;
  const DEVICE int* starts = own + 4;
  const int centers = own[0];
  const vvec3 none = {0.f, 0.f, 0.f};
  // From each centre to the next, and the coordinate's gradient by each of those vectors.
  vvec3 steps[3] = {none, none, none}, by_step[3] = {none, none, none};
  Atom last = center_of(positions, members, starts[0], starts[1], lane, box, periodic != 0);
  UNROLL for (int k = 1; k < 4; k++) {
    if (k >= centers) continue;
    const Atom next = center_of(positions, members, starts[k], starts[k + 1], lane, box, periodic != 0);
    const Atom a = {0, last.position + last.correction, none}, b = {0, next.position + next.correction, none};
    steps[k - 1] = own[k] != 0 ? way(a, b, lane >= 0, box) : next - last;
    last = next;
  }

  vfloat value;
  if (centers == 2) {
    const Distance d = distance_of(0, 0, steps[0]);
    value = d.r, by_step[0] = d.by_a;
  } else if (centers == 3) {
    const vvec3 u = -steps[0], v = steps[1], normal = cross(u, v);
    const vfloat area = sqrt(dot(normal, normal));
    const vvec3 axis = normal * (1.f / max(area, vfloat(1e-18f)));
    value = angle_of(area, dot(u, v));
    by_step[0] = cross(axis, u) * (1.f / max(dot(u, u), vfloat(SHORTEST_SQUARED)));
    by_step[1] = cross(axis, v) * (1.f / max(dot(v, v), vfloat(SHORTEST_SQUARED)));
  } else {
    const Dihedral phi = dihedral_of(0, 0, 0, 0, steps[0], steps[1], steps[2]);
    value = angle_of(phi.sine, phi.cosine);
    by_step[0] = -phi.by_a, by_step[1] = -phi.shear, by_step[2] = phi.by_d;
  }
  if (only_values != 0) {
    add_rows(out, vint(coordinate), vrow{value, 0.f, 0.f, 0.f}, lane == 0);
    return;
  }

  const row shape = load_row(wells, coordinate);
  vfloat off = value - settings[1 + coordinate];
  if (centers == 4) off -= 2.f * PI_F * rint(off * (0.5f / PI_F));
  Well well = flat_bottom(abs(off), -1.f, shape.x, shape.x + shape.z, shape.y * settings[0]);
  well.slope = where(off < 0.f, -well.slope, well.slope);
  if (nodes != 0) {
    const OnGrid more = on_grid(grid, from_lane(value, 0), low, spacing, nodes);
    well.slope += more.slope, well.energy += more.value;
  }
  UNROLL for (int k = 0; k < 4; k++) {
    if (k >= centers) continue;
    const vvec3 force = ((k < 3 ? by_step[k % 3] : none) - (k > 0 ? by_step[(k + 2) % 3] : none)) * well.slope;
    for (int first = starts[k]; first < starts[k + 1]; first += LANES) {
      const Member m = member(members, first, starts[k + 1], lane);
      const vfloat energy = k == 0 ? well.energy * m.weight : vfloat(0.f);
      add_rows(out, m.atom, with_w(force * m.weight, energy), first + lane < starts[k + 1]);
    }
  }
  UNROLL for (int k = 0; k < 3; k++) {
    if (virial_at == 0) continue;
    const vvec3 force = by_step[k] * -well.slope;
    add_rows(out, vint(virial_at), with_w(force * steps[k].x, 0.f), lane == 0);
    add_rows(out, vint(virial_at + 1), with_w(force * steps[k].y, 0.f), lane == 0);
    add_rows(out, vint(virial_at + 2), with_w(force * steps[k].z, 0.f), lane == 0);
  }
}

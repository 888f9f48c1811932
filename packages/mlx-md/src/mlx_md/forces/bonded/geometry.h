// Reading a table of terms, and their distances, angles and dihedrals. `stretch`, `bend` and `twist`
// add a term's forces to its atoms, given its `slope`: the energy's derivative by that coordinate.
#include "bonded_math.h"

// A length squared, in nm^2, under which a pair has no direction. Its r^-6 is still finite.
#define SHORTEST_SQUARED 1e-12f
// A dihedral is undefined where three atoms are in line. Its gradient is damped to zero there,
// from this squared sine of the bond angle down.
#define COLLINEAR 1e-8f
// Keeps a divisor from zero.
#define TINY 1e-30f

// One span of one table.
struct Terms {
  const DEVICE int* at;
  int rows;
  vint lane;
};
struct Atoms {
  const DEVICE float* positions;
  const DEVICE float* corrections;
  DEVICE float* forces;
#ifdef PERIODIC
  const DEVICE float* box;
#endif
};
struct Atom {
  vint index;
  vvec3 position, correction;
#ifdef PERIODIC
  const DEVICE float* box;
#endif
};

FN vint whole(Terms t, int column) { return load(t.at + column * t.rows, t.lane); }
FN vfloat real(Terms t, int column) { return as_float(whole(t, column)); }
#ifdef PERIODIC
FN Atom atom_at(Atoms atoms, vint index) {
  return {index, xyz(gather_rows(atoms.positions, index)), xyz(gather_rows(atoms.corrections, index)), atoms.box};
}
// Adds to `sum`, and what rounding takes to `lost` (Knuth's two-sum).
FN void add_exactly(LOCAL vvec3& sum, LOCAL vvec3& lost, vvec3 term) {
  const vvec3 total = sum + term, taken = total - sum;
  lost = lost + ((sum - (total - taken)) + (term - taken));
  sum = total;
}
// Takes the whole number of `vector`s from d that leaves it least along `direction`.
FN void reduce(LOCAL vvec3& d, LOCAL vvec3& lost, vec3 vector, vec3 direction) {
  const vfloat count = -rint(dot(d, in_all_lanes(direction)) * (1.f / dot(vector, direction)));
  add_exactly(d, lost, in_all_lanes(vector) * count);
}
// To the image that `in_nearest_image` of coordinates.py takes.
FN vvec3 operator-(Atom a, Atom b) {
  const Matrix cell = load_matrix(a.box);
  const vec3 normal = cross(cell.a, cell.b);
  vvec3 d = a.position, lost = a.correction - b.correction;
  add_exactly(d, lost, -b.position);
  reduce(d, lost, cell.c, normal);
  reduce(d, lost, cell.b, cross(normal, cell.a));
  reduce(d, lost, cell.a, cell.a);
  return d + lost;
}
#else
FN Atom atom_at(Atoms atoms, vint index) {
  return {index, xyz(gather_rows(atoms.positions, index)), xyz(gather_rows(atoms.corrections, index))};
}
FN vvec3 operator-(Atom a, Atom b) { return (a.position - b.position) + (a.correction - b.correction); }
#endif
FN Atom fetch(Atoms atoms, Terms t, int column) { return atom_at(atoms, whole(t, column)); }
FN void push(Atoms atoms, vint index, vvec3 force, vfloat energy) {
  add_rows(atoms.forces, index, with_w(force, energy), index >= 0);
}

struct Distance {
  vint a, b;
  vfloat r;
  vvec3 by_a;
};
// d is the vector from b to a.
FN Distance distance_of(vint a, vint b, vvec3 d) {
  const vfloat r = sqrt(max(dot(d, d), vfloat(SHORTEST_SQUARED)));
  return {a, b, r, d * (1.f / r)};
}
FN Distance bond(Atoms atoms, Terms t, int first, int second) {
  const Atom a = fetch(atoms, t, first), b = fetch(atoms, t, second);
  return distance_of(a.index, b.index, a - b);
}
FN void stretch(Atoms atoms, Distance ab, vfloat slope, vfloat energy) {
  push(atoms, ab.a, ab.by_a * -slope, energy);
  push(atoms, ab.b, ab.by_a * slope, 0.f);
}

// The angle at b, between the arms u and v.
struct Angle {
  vint a, b, c;
  vvec3 u, v, normal;
  vfloat area;
};
FN Angle angle(Atoms atoms, Terms t, int column) {
  const Atom a = fetch(atoms, t, column), b = fetch(atoms, t, column + 1), c = fetch(atoms, t, column + 2);
  const vvec3 u = a - b, v = c - b, normal = cross(u, v);
  return {a.index, b.index, c.index, u, v, normal, sqrt(dot(normal, normal))};
}
FN vfloat radians_of(Angle theta) { return angle_of(theta.area, dot(theta.u, theta.v)); }
FN void bend(Atoms atoms, Angle theta, vfloat slope, vfloat energy) {
  const vvec3 u = theta.u, v = theta.v, axis = theta.normal * (slope / max(theta.area, vfloat(1e-18f)));
  const vvec3 on_a = cross(axis, u) * (1.f / max(dot(u, u), vfloat(SHORTEST_SQUARED)));
  const vvec3 on_c = cross(v, axis) * (1.f / max(dot(v, v), vfloat(SHORTEST_SQUARED)));
  push(atoms, theta.a, on_a, energy);
  push(atoms, theta.b, -(on_a + on_c), 0.f);
  push(atoms, theta.c, on_c, 0.f);
}

// A dihedral angle and its gradient: Blondel and Karplus, J. Comput. Chem. 17, 1132 (1996).
struct Dihedral {
  vint a, b, c, d;
  vfloat cosine, sine;
  vvec3 by_a, by_d, shear;  // the gradient by b is shear - by_a, and by c it is -shear - by_d
};
// u, v and w are the vectors from each atom to the next.
FN Dihedral dihedral_of(vint a, vint b, vint c, vint d, vvec3 u, vvec3 v, vvec3 w) {
  const vvec3 m = cross(u, v), n = cross(v, w);
  const vfloat v2 = max(dot(v, v), vfloat(SHORTEST_SQUARED)), length = sqrt(v2);
  const vfloat x = dot(m, n), y = length * dot(u, n), size2 = x * x + y * y;
  const vfloat scale = 1.f / sqrt(max(size2, vfloat(TINY)));
  const vvec3 by_a = m * (-length / max(dot(m, m), COLLINEAR * dot(u, u) * v2 + TINY));
  const vvec3 by_d = n * (length / max(dot(n, n), COLLINEAR * dot(w, w) * v2 + TINY));
  const vvec3 shear = (by_d * dot(w, v) - by_a * dot(u, v)) * (1.f / v2);
  const vbool defined = size2 > TINY;
  return {a, b, c, d, where(defined, x * scale, vfloat(1.f)), where(defined, y * scale, vfloat(0.f)), by_a, by_d, shear};
}
FN Dihedral dihedral(Atoms atoms, Terms t, int column) {
  const Atom a = fetch(atoms, t, column), b = fetch(atoms, t, column + 1);
  const Atom c = fetch(atoms, t, column + 2), d = fetch(atoms, t, column + 3);
  return dihedral_of(a.index, b.index, c.index, d.index, b - a, c - b, d - c);
}
FN void twist(Atoms atoms, Dihedral phi, vfloat slope, vfloat energy) {
  push(atoms, phi.a, phi.by_a * -slope, energy);
  push(atoms, phi.b, (phi.by_a - phi.shear) * slope, 0.f);
  push(atoms, phi.c, (phi.by_d + phi.shear) * slope, 0.f);
  push(atoms, phi.d, phi.by_d * -slope, 0.f);
}

// Every bonded term, the 1-4 pairs and the PME correction of the excluded pairs. One lane owns one
// term, and adds its forces to its atoms and its energy to the w of the first.
//
// Each kind of term has a table of (columns, rows): atoms first, then parameters as float bits.
// Tables are padded to whole spans with terms of zero strength. layout.py makes them.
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
};
struct Atom {
  vint index;
  vvec3 position, correction;
};

FN vint whole(Terms t, int column) { return load(t.at + column * t.rows, t.lane); }
FN vfloat real(Terms t, int column) { return as_float(whole(t, column)); }
FN Atom fetch(Atoms atoms, Terms t, int column) {
  const vint index = whole(t, column);
  return {index, xyz(gather_rows(atoms.positions, index)), xyz(gather_rows(atoms.corrections, index))};
}
FN vvec3 operator-(Atom a, Atom b) { return (a.position - b.position) + (a.correction - b.correction); }
FN void push(Atoms atoms, vint index, vvec3 force, vfloat energy) {
  add_rows(atoms.forces, index, with_w(force, energy), index >= 0);
}

// The force on the first atom and the energy, for d from the second to it. `contact` is the energy
// at zero distance.
FN vrow correction(vvec3 d, vfloat contact, float alpha2) {
  const Screening screen = screening(alpha2 * dot(d, d));
  return with_w(d * (contact * alpha2 * screen.slope), contact * screen.value);
}

// Three atoms that exclude each other and nothing else, as in water.
// Columns: a, b, c; the contact energies of ab, ac and bc.
FN void triangle_terms(Atoms atoms, Terms t, float alpha2) {
  const Atom a = fetch(atoms, t, 0), b = fetch(atoms, t, 1), c = fetch(atoms, t, 2);
  const vrow ab = correction(a - b, real(t, 3), alpha2), ac = correction(a - c, real(t, 4), alpha2);
  const vrow bc = correction(b - c, real(t, 5), alpha2);
  push(atoms, a.index, xyz(ab) + xyz(ac), ab.w + (ac.w + bc.w));
  push(atoms, b.index, xyz(bc) - xyz(ab), 0.f);
  push(atoms, c.index, -(xyz(ac) + xyz(bc)), 0.f);
}

// All that acts between two atoms. Columns: a, b; contact energy; Coulomb strength, c12, c6; length, k.
FN void pair_terms(Atoms atoms, Terms t, float alpha2) {
  const Atom a = fetch(atoms, t, 0), b = fetch(atoms, t, 1);
  const vvec3 d = a - b;
  const vrow screened = correction(d, real(t, 2), alpha2);
  const vfloat r = sqrt(max(dot(d, d), vfloat(SHORTEST_SQUARED)));
  const vfloat over_r = 1.f / r, over_r2 = over_r * over_r, over_r6 = over_r2 * over_r2 * over_r2;
  const vfloat coulomb = real(t, 3) * over_r, repulsion = (real(t, 4) * over_r6) * over_r6;
  const vfloat attraction = real(t, 5) * over_r6;
  const vfloat stretch = r - real(t, 6), tension = real(t, 7) * stretch;
  const vfloat outward = (coulomb + 12.f * repulsion - 6.f * attraction) * over_r - tension;
  const vvec3 force = xyz(screened) + d * (outward * over_r);
  push(atoms, a.index, force, screened.w + coulomb + (repulsion - attraction + 0.5f * tension * stretch));
  push(atoms, b.index, -force, 0.f);
}

// Columns: a, b, c; angle, k.
FN void angle_terms(Atoms atoms, Terms t) {
  const Atom a = fetch(atoms, t, 0), b = fetch(atoms, t, 1), c = fetch(atoms, t, 2);
  const vvec3 u = a - b, v = c - b, normal = cross(u, v);
  const vfloat area = sqrt(dot(normal, normal));
  const vfloat bend = angle_of(area, dot(u, v)) - real(t, 3), torque = real(t, 4) * bend;
  const vvec3 axis = normal * (torque / max(area, vfloat(1e-18f)));
  const vvec3 on_a = cross(axis, u) * (1.f / max(dot(u, u), vfloat(SHORTEST_SQUARED)));
  const vvec3 on_c = cross(v, axis) * (1.f / max(dot(v, v), vfloat(SHORTEST_SQUARED)));
  push(atoms, a.index, on_a, 0.5f * torque * bend);
  push(atoms, b.index, -(on_a + on_c), 0.f);
  push(atoms, c.index, on_c, 0.f);
}

// A dihedral angle and its gradient: Blondel and Karplus, J. Comput. Chem. 17, 1132 (1996).
struct Dihedral {
  vint a, b, c, d;
  vfloat cosine, sine;
  vvec3 by_a, by_d, shear;  // the gradient by b is shear - by_a, and by c it is -shear - by_d
};
FN Dihedral dihedral(Atoms atoms, Terms t, int column) {
  const Atom a = fetch(atoms, t, column), b = fetch(atoms, t, column + 1);
  const Atom c = fetch(atoms, t, column + 2), d = fetch(atoms, t, column + 3);
  const vvec3 u = b - a, v = c - b, w = d - c, m = cross(u, v), n = cross(v, w);
  const vfloat v2 = max(dot(v, v), vfloat(SHORTEST_SQUARED)), length = sqrt(v2);
  const vfloat x = dot(m, n), y = length * dot(u, n), size2 = x * x + y * y;
  const vfloat scale = 1.f / sqrt(max(size2, vfloat(TINY)));
  const vvec3 by_a = m * (-length / max(dot(m, m), COLLINEAR * dot(u, u) * v2 + TINY));
  const vvec3 by_d = n * (length / max(dot(n, n), COLLINEAR * dot(w, w) * v2 + TINY));
  const vvec3 shear = (by_d * dot(w, v) - by_a * dot(u, v)) * (1.f / v2);
  const vbool defined = size2 > TINY;
  return {a.index, b.index, c.index, d.index, where(defined, x * scale, vfloat(1.f)),
          where(defined, y * scale, vfloat(0.f)), by_a, by_d, shear};
}
// `slope` is the derivative of the energy by the angle.
FN void twist(Atoms atoms, Dihedral phi, vfloat slope, vfloat energy) {
  push(atoms, phi.a, phi.by_a * -slope, energy);
  push(atoms, phi.b, (phi.by_a - phi.shear) * slope, 0.f);
  push(atoms, phi.c, (phi.by_d + phi.shear) * slope, 0.f);
  push(atoms, phi.d, phi.by_d * -slope, 0.f);
}

// All torsions on four atoms, as one Fourier series.
// Columns: a, b, c, d; the constant; the factors of cos(n phi) and sin(n phi) for n from 1.
FN void torsion_terms(Atoms atoms, Terms t, int harmonics) {
  const Dihedral phi = dihedral(atoms, t, 0);
  vfloat energy = real(t, 4), slope = 0.f, cosine = phi.cosine, sine = phi.sine;
  for (int n = 1; n <= harmonics; n++) {
    const vfloat even = real(t, 3 + 2 * n), odd = real(t, 4 + 2 * n);
    energy += even * cosine + odd * sine;
    slope += to_float(n) * (odd * cosine - even * sine);
    const vfloat next = cosine * phi.cosine - sine * phi.sine;
    sine = sine * phi.cosine + cosine * phi.sine, cosine = next;
  }
  twist(atoms, phi, slope, energy);
}

// Columns: a, b, c, d; angle, k; 1 if the difference wraps.
FN void improper_terms(Atoms atoms, Terms t) {
  const Dihedral phi = dihedral(atoms, t, 0);
  vfloat bend = angle_of(phi.sine, phi.cosine) - real(t, 4);
  bend -= 2.f * PI_F * real(t, 6) * rint(bend * (0.5f / PI_F));
  twist(atoms, phi, 2.f * real(t, 5) * bend, real(t, 5) * bend * bend);
}

// The cell of a periodic grid that holds an angle, and the fraction of the way across it.
FN Two<vfloat> grid_place(Dihedral phi, vfloat size) {
  const vfloat at = angle_of(phi.sine, phi.cosine) * size * (0.5f / PI_F), below = floor(at);
  return {clamp(where(below < 0.f, below + size, below), vfloat(0.f), size - 1.f), at - below};
}

// Columns: eight atoms; the map's first patch; its size; 1, or 0 in the padding.
// A patch is 4 x 4 coefficients of x^i y^j.
FN void cmap_terms(Atoms atoms, Terms t, const DEVICE float* patches) {
  const Dihedral phi = dihedral(atoms, t, 0), psi = dihedral(atoms, t, 4);
  const vfloat size = max(real(t, 9), vfloat(1.f)), weight = real(t, 10);
  const Two<vfloat> x = grid_place(phi, size), y = grid_place(psi, size);
  const vint patch = whole(t, 8) + to_int(x.x * size + y.x);
  vfloat energy = 0.f, by_x = 0.f, by_y = 0.f;
  UNROLL for (int i = 3; i >= 0; i--) {
    const vrow c = gather_rows(patches, patch * 4 + i);
    by_x = by_x * x.y + energy;
    energy = energy * x.y + (c.x + y.y * (c.y + y.y * (c.z + y.y * c.w)));
    by_y = by_y * x.y + (c.y + y.y * (2.f * c.z + y.y * 3.f * c.w));
  }
  const vfloat cells_per_radian = weight * size * (0.5f / PI_F);
  twist(atoms, phi, by_x * cells_per_radian, weight * energy);
  twist(atoms, psi, by_y * cells_per_radian, 0.f);
}

// The slowest kinds come first, so that a GPU does not end by waiting for them.
KERNEL bonded(Span first, vint lane, IN(float) positions, IN(float) corrections, IN(int) tables,
              SUM(float) forces, int cmaps_at, int cmaps_rows, int impropers_at, int impropers_rows,
              int torsions_at, int torsions_rows, int angles_at, int angles_rows, int pairs_at, int pairs_rows,
              int triangles_at, int triangles_rows, int harmonics, float alpha2) {
  const DEVICE float* patches = (const DEVICE float*)tables;
  const Atoms atoms = {positions, corrections, forces};
  if (first < cmaps_rows) return cmap_terms(atoms, Terms{tables + cmaps_at + first, cmaps_rows, lane}, patches);
  first -= cmaps_rows;
  if (first < impropers_rows) return improper_terms(atoms, Terms{tables + impropers_at + first, impropers_rows, lane});
  first -= impropers_rows;
  if (first < torsions_rows) return torsion_terms(atoms, Terms{tables + torsions_at + first, torsions_rows, lane}, harmonics);
  first -= torsions_rows;
  if (first < angles_rows) return angle_terms(atoms, Terms{tables + angles_at + first, angles_rows, lane});
  first -= angles_rows;
  if (first < pairs_rows) return pair_terms(atoms, Terms{tables + pairs_at + first, pairs_rows, lane}, alpha2);
  first -= pairs_rows;
  if (first < triangles_rows) triangle_terms(atoms, Terms{tables + triangles_at + first, triangles_rows, lane}, alpha2);
}

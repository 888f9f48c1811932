// Every bonded term, the 1-4 pairs and the PME correction of the excluded pairs. One lane owns one
// term, and adds its forces to its atoms and its energy to the w of the first.
//
// Each kind of term has a table of (columns, rows): atoms first, then parameters as float bits.
// Tables are padded to whole spans with terms of zero strength. layout.py makes them.
// With PERIODIC, "variant parameters" has the box. With OFFSET_LAYERS, it has a table and the parameters.
#include "geometry.h"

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

// All that acts between two atoms, which are the first two columns.
FN void act_on_pair(Atoms atoms, Terms t, float alpha2, vfloat contact, vfloat strength, vfloat c12, vfloat c6,
                    vfloat length, vfloat k) {
  const Atom a = fetch(atoms, t, 0), b = fetch(atoms, t, 1);
  const vvec3 d = a - b;
  const vrow screened = correction(d, contact, alpha2);
  const vfloat r = sqrt(max(dot(d, d), vfloat(SHORTEST_SQUARED)));
  const vfloat over_r = 1.f / r, over_r2 = over_r * over_r, over_r6 = over_r2 * over_r2 * over_r2;
  const vfloat coulomb = strength * over_r, repulsion = (c12 * over_r6) * over_r6;
  const vfloat attraction = c6 * over_r6;
  const vfloat stretch = r - length, tension = k * stretch;
  const vfloat outward = (coulomb + 12.f * repulsion - 6.f * attraction) * over_r - tension;
  const vvec3 force = xyz(screened) + d * (outward * over_r);
  push(atoms, a.index, force, screened.w + coulomb + (repulsion - attraction + 0.5f * tension * stretch));
  push(atoms, b.index, -force, 0.f);
}

// Columns: a, b; contact energy; Coulomb strength, c12, c6; length, k.
FN void pair_terms(Atoms atoms, Terms t, float alpha2) {
  act_on_pair(atoms, t, alpha2, real(t, 2), real(t, 3), real(t, 4), real(t, 5), real(t, 6), real(t, 7));
}

#ifdef OFFSET_LAYERS
// Pairs that follow parameters. Columns: a, b; then layers of six, which offset_pairs.py explains.
FN void offset_pair_terms(Atoms atoms, Terms t, float alpha2, const DEVICE float* parameters) {
  vfloat value[5];
  UNROLL for (int k = 0; k < 5; k++) value[k] = real(t, 3 + k);
  for (int layer = 1; layer < OFFSET_LAYERS; layer++) {
    const vfloat parameter = gather(parameters, to_int(real(t, 2 + 6 * layer)));
    UNROLL for (int k = 0; k < 5; k++) value[k] += parameter * real(t, 3 + 6 * layer + k);
  }
  const vfloat cube = value[3] * value[3] * value[3], c6 = 4.f * value[4] * cube * cube;
  act_on_pair(atoms, t, alpha2, value[0] * value[1], value[2], c6 * cube * cube, c6, 0.f, 0.f);
}
#endif

// Columns: a, b, c; angle, k.
FN void angle_terms(Atoms atoms, Terms t) {
  const Angle theta = angle(atoms, t, 0);
  const vfloat off = radians_of(theta) - real(t, 3), torque = real(t, 4) * off;
  bend(atoms, theta, torque, 0.5f * torque * off);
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

// For a system that has rarer forms, forms.py fills these three includes: with forms.h, with the
// places of their tables, and with their calls. For any other system they are empty.
#include "form functions"

// The slowest kinds come first, so that a GPU does not end by waiting for them.
KERNEL bonded(Span first, vint lane, IN(float) positions, IN(float) corrections, IN(int) tables,
              SUM(float) forces, int cmaps_at, int cmaps_rows, int impropers_at, int impropers_rows,
              int torsions_at, int torsions_rows, int angles_at, int angles_rows, int pairs_at, int pairs_rows,
              int triangles_at, int triangles_rows,
#include "form parameters"
#include "variant parameters"
              int harmonics, float alpha2) {
  const DEVICE float* patches = (const DEVICE float*)tables;
#ifdef PERIODIC
  const Atoms atoms = {positions, corrections, forces, box};
#else
  const Atoms atoms = {positions, corrections, forces};
#endif
#ifdef OFFSET_LAYERS
  if (first < offset_rows) return offset_pair_terms(atoms, Terms{tables + offset_at + first, offset_rows, lane}, alpha2, parameters);
  first -= offset_rows;
#endif
#include "form calls"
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

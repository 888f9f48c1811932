// The rarer forms of bonded term. Each function has the name and the columns that forms.py gives it,
// and must stay finite in the padding, where all atoms are one and all parameters zero.
// wells.h comes before this file.

// Where a restricted angle or dihedral is flat, its energy is infinite. Its sine stays this large.
#define LEAST_SINE 1e-4f

// Columns: a, b; length, k.
FN void quartic_bonds(Atoms atoms, Terms t) {
  const Distance ab = bond(atoms, t, 0, 1);
  const vfloat off = (ab.r - real(t, 2)) * (ab.r + real(t, 2)), k = real(t, 3);
  stretch(atoms, ab, k * off * ab.r, 0.25f * k * off * off);
}

// Columns: a, b; length, depth, steepness.
FN void morse_bonds(Atoms atoms, Terms t) {
  const Distance ab = bond(atoms, t, 0, 1);
  const vfloat depth = real(t, 3), steepness = real(t, 4), fall = exponential(steepness * (real(t, 2) - ab.r));
  stretch(atoms, ab, 2.f * depth * steepness * fall * (1.f - fall), depth * (1.f - fall) * (1.f - fall));
}

// Columns: a, b; length, k, cubic.
FN void cubic_bonds(Atoms atoms, Terms t) {
  const Distance ab = bond(atoms, t, 0, 1);
  const vfloat off = ab.r - real(t, 2), pull = real(t, 3) * off, cubic = real(t, 4) * off;
  stretch(atoms, ab, pull * (2.f + 3.f * cubic), pull * off * (1.f + cubic));
}

// Columns: a, b; longest, k. An overstretched bond gives NaN.
FN void fene_bonds(Atoms atoms, Terms t) {
  const Distance ab = bond(atoms, t, 0, 1);
  const vfloat longest = where(real(t, 2) > 0.f, real(t, 2), vfloat(1.f)), square = longest * longest;
  const vfloat slack = (longest - ab.r) * (longest + ab.r) / square;
  const vfloat k = where(slack > 0.f, real(t, 3), vfloat(not_a_number()));
  stretch(atoms, ab, k * ab.r / slack, -0.5f * k * square * logarithm(max(slack, vfloat(TINY))));
}

// Columns: a, b; lower, upper, linear_from, k.
FN void flat_bottomed_bonds(Atoms atoms, Terms t) {
  const Distance ab = bond(atoms, t, 0, 1);
  const Well well = flat_bottom(ab.r, real(t, 2), real(t, 3), real(t, 4), real(t, 5));
  stretch(atoms, ab, well.slope, well.energy);
}

struct Turn { vfloat cosine, sine; };
FN Turn turn_of(Angle theta) {
  const vfloat scale = 1.f / sqrt(max(dot(theta.u, theta.u) * dot(theta.v, theta.v), vfloat(TINY)));
  return {dot(theta.u, theta.v) * scale, theta.area * scale};
}

// k (cosine - at_rest)^2 / 2 sine^2.
FN Well restricted(vfloat cosine, vfloat sine, vfloat at_rest, vfloat k) {
  const vfloat over_square = 1.f / max(sine * sine, vfloat(LEAST_SINE * LEAST_SINE));
  const vfloat off = cosine - at_rest, pull = k * off * over_square;
  return {pull * (cosine * at_rest - 1.f) * over_square * sine, 0.5f * pull * off};
}

// The polynomial in x whose five coefficients start in `column`.
FN Well quartic(Terms t, int column, vfloat x) {
  Well sum = {0.f, 0.f};
  UNROLL for (int n = 4; n >= 0; n--) sum = {sum.slope * x + sum.energy, sum.energy * x + real(t, column + n)};
  return sum;
}

// Columns: a, b, c; the cosine at rest, k.
FN void cosine_angles(Atoms atoms, Terms t) {
  const Angle theta = angle(atoms, t, 0);
  const Turn turn = turn_of(theta);
  const vfloat off = turn.cosine - real(t, 3), pull = real(t, 4) * off;
  bend(atoms, theta, -pull * turn.sine, 0.5f * pull * off);
}

// Columns: a, b, c; the cosine at rest, k.
FN void restricted_angles(Atoms atoms, Terms t) {
  const Angle theta = angle(atoms, t, 0);
  const Turn turn = turn_of(theta);
  const Well well = restricted(turn.cosine, turn.sine, real(t, 3), real(t, 4));
  bend(atoms, theta, well.slope, well.energy);
}

// Columns: a, b, c; angle, five coefficients.
FN void quartic_angles(Atoms atoms, Terms t) {
  const Angle theta = angle(atoms, t, 0);
  const Well well = quartic(t, 4, radians_of(theta) - real(t, 3));
  bend(atoms, theta, well.slope, well.energy);
}

// Columns: a, b, c; weight, k.
FN void linear_angles(Atoms atoms, Terms t) {
  const Angle theta = angle(atoms, t, 0);
  const vfloat weight = real(t, 3);
  const vvec3 off = theta.u * weight + theta.v * (1.f - weight), pull = off * real(t, 4);
  push(atoms, theta.a, pull * -weight, 0.5f * dot(pull, off));
  push(atoms, theta.b, pull, 0.f);
  push(atoms, theta.c, pull * (weight - 1.f), 0.f);
}

// Columns: a, b, c; first_length, second_length, k.
FN void bond_bond_terms(Atoms atoms, Terms t) {
  const Distance ab = bond(atoms, t, 0, 1), bc = bond(atoms, t, 1, 2);
  const vfloat first = ab.r - real(t, 3), second = bc.r - real(t, 4), k = real(t, 5);
  stretch(atoms, ab, k * second, k * first * second);
  stretch(atoms, bc, k * first, 0.f);
}

// Columns: a, b, c; first_length, second_length, span, k.
FN void bond_angle_terms(Atoms atoms, Terms t) {
  const Distance ab = bond(atoms, t, 0, 1), bc = bond(atoms, t, 1, 2), ac = bond(atoms, t, 0, 2);
  const vfloat arms = (ab.r - real(t, 3)) + (bc.r - real(t, 4)), pull = real(t, 6) * (ac.r - real(t, 5));
  stretch(atoms, ab, pull, pull * arms);
  stretch(atoms, bc, pull, 0.f);
  stretch(atoms, ac, real(t, 6) * arms, 0.f);
}

// Columns: a, b, c, d; the cosine at rest, k.
FN void restricted_torsions(Atoms atoms, Terms t) {
  const Dihedral phi = dihedral(atoms, t, 0);
  const Well well = restricted(phi.cosine, phi.sine, real(t, 4), real(t, 5));
  twist(atoms, phi, well.slope, well.energy);
}

// Columns: a, b, c, d; five coefficients. Bulacu et al., J. Chem. Theory Comput. 9, 3282 (2013).
FN void bending_torsions(Atoms atoms, Terms t) {
  const Dihedral phi = dihedral(atoms, t, 0);
  const Angle first = angle(atoms, t, 0), second = angle(atoms, t, 1);
  const Turn p = turn_of(first), q = turn_of(second);
  const Well series = quartic(t, 4, phi.cosine);
  const vfloat sines = p.sine * q.sine, cubed = sines * sines * sines, by_sines = 3.f * sines * sines * series.energy;
  twist(atoms, phi, -cubed * series.slope * phi.sine, cubed * series.energy);
  bend(atoms, first, by_sines * p.cosine * q.sine, 0.f);
  bend(atoms, second, by_sines * p.sine * q.cosine, 0.f);
}

// Columns: a, b; quadratic, constant, cutoff.
FN void reaction_field_exclusions(Atoms atoms, Terms t) {
  const Distance ab = bond(atoms, t, 0, 1);
  const vfloat within = where(ab.r < real(t, 4), vfloat(1.f), vfloat(0.f)), pull = real(t, 2) * ab.r;
  stretch(atoms, ab, within * 2.f * pull, within * (pull * ab.r - real(t, 3)));
}

// Columns: a, b; c6, alpha. With s = (alpha r)^2, `rest` is what is left of the series of e^s after its
// cube, over s^4 e^s. For a small s, only that series keeps its digits.
FN void dispersion_exclusions(Atoms atoms, Terms t) {
  const Distance ab = bond(atoms, t, 0, 1);
  const vfloat alpha2 = real(t, 3) * real(t, 3), s = alpha2 * ab.r * ab.r, decay = exponential(-s);
  const vfloat near = min(s, vfloat(3.f)), far = max(s, vfloat(3.f)), far2 = far * far;
  vfloat series = 1.f;
  UNROLL for (int k = 18; k > 4; k--) series = fma(series, near * (1.f / to_float(k)), vfloat(1.f));
  const vfloat closed = (1.f - decay * (1.f + far + far2 * (0.5f + far * (1.f / 6)))) / (far2 * far2);
  const vfloat rest = where(s < 3.f, decay * series * (1.f / 24), closed);
  const vfloat strength = real(t, 2) * alpha2 * alpha2 * alpha2;
  stretch(atoms, ab, -6.f * strength * alpha2 * ab.r * rest, strength * (decay * (1.f / 6) + s * rest));
}

// A wave's energy over its power, without the constant factors and the volume, and what it adds to the
// derivative by strain. Essmann et al., J. Chem. Phys. 103, 8577 (1995), equations 2.4, 2.7 and 5.2.
struct Wave { vnum3 m; vnum weight, slope; };  // the slope is twice the derivative of the weight by m^2

// `width` is (pi / alpha)^2. The wave of zero frequency, and any that is not `wanted`, has no weight.
FN Wave wave_of(vvec3 k, Cell cell, float width, int power, vbool wanted) {
  const Vec3<num3> r = cell.reciprocal;
  const vnum3 m = to_lanes(r.x) * k.x + to_lanes(r.y) * k.y + to_lanes(r.z) * k.z;
  vnum square = dot(m, m);
  wanted = wanted & (square.v != 0.f);
  square.v = where(wanted, square.v, vfloat(1.f));
  const vnum s = square * width;
  const vfloat falling = decay(s.v);
  const vnum gaussian = kept(wanted, chain(s, falling, -falling));
  if (power == 1) {
    const vnum inverse = one_over(square), weight = gaussian * inverse;
    return {m, weight, weight * (inverse + width) * -2.f};
  }
  // `dispersion_fits` in _laws.py gives the two polynomials in v.
  const vfloat root = sqrt(s.v);
  vnum v = one_over(chain(s, root, 0.5f / root) + 2.f) * 4.f + -1.f;
  v.v = max(v.v, vfloat(-2.f / 3));
  return {m, gaussian * (DISPERSION_WEIGHT), gaussian * (DISPERSION_SLOPE) * (-2.f * width)};
}

// `power` is the wave's energy over its weight.
FN Strain<vnum> plus_wave(Strain<vnum> strain, Wave wave, vnum power) {
  strain.diagonal = strain.diagonal - thrice(power * wave.weight);
  return plus_outer(strain, wave.m * -(power * wave.slope), wave.m);
}

// The sum over the lanes, in all of them.
FN Row<vnum> summed_row(vnum3 p) {
  return {to_lanes(summed(p.x)), to_lanes(summed(p.y)), to_lanes(summed(p.z)), fixed(vfloat(0.f))};
}

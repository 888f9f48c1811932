// Functions of one coordinate that the rarer bonded forms and the restraints share.

// e^x, to float32 accuracy, for x from -80 to 80. Beyond, it is constant.
FN vfloat exponential(vfloat given) {
  const vfloat x = clamp(given, -80.f, 80.f), n = rint(x * 1.44269504f);
  // ln 2 in two parts, of which the first has so few digits that its product is exact.
  const vfloat rest = fma(n, vfloat(2.12194440e-4f), fma(n, vfloat(-0.693359375f), x));
  vfloat series = 1.f;
  UNROLL for (int k = 7; k >= 1; k--) series = fma(series, rest * (1.f / to_float(k)), vfloat(1.f));
  return series * as_float((to_int(n) + 127) << 23);
}

// ln x, for a positive x that is not subnormal. With x = 2^n m and m near 1, ln m is 2 atanh(s).
FN vfloat logarithm(vfloat x) {
  const vint n = (as_int(x * 1.41421356f) >> 23) - 127;
  const vfloat m = x * as_float((127 - n) << 23), s = (m - 1.f) / (m + 1.f);
  vfloat series = 0.f;
  UNROLL for (int k = 9; k >= 1; k -= 2) series = fma(series, s * s, vfloat(2.f / to_float(k)));
  return fma(to_float(n), vfloat(0.693147181f), s * series);
}

struct Well { vfloat slope, energy; };

// Flat from `lower` to `upper`, harmonic outside, and linear past `linear_from`.
FN Well flat_bottom(vfloat x, vfloat lower, vfloat upper, vfloat linear_from, vfloat k) {
  const vfloat outside = where(x > upper, x - upper, where(x < lower, x - lower, vfloat(0.f)));
  const vfloat capped = min(outside, linear_from - upper);
  return {k * capped, k * capped * (outside - 0.5f * capped)};
}

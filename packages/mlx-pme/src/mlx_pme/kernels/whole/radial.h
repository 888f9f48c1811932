// A pair's part in the direct sum of r^-power, for a power of 1 or 6.
//
// Each of b0, b1 and b2 is -1/r times the derivative of the one before. Smith, CCP5 Newsletter 46, 18 (1998),
// has their recurrence for the first power. An alpha of zero gives the bare law.
template <class T> struct Radial { T b0, b1, b2; };

// What the Gaussian is multiplied by in the recurrence.
FN float gaussian_factor(float alpha, int power) {
  const float cube = alpha * alpha * alpha;
  return power == 1 ? 1.12837917f * alpha : cube * cube;
}

template <class T> FN Radial<T> screened(T square, float alpha, int power) {
  const T per_r = rsqrt(square), per_square = per_r * per_r, s = square * (alpha * alpha), gaussian = decay(s);
  T b0;
  if (power == 1) {
    const T v = 1.f / (1.f + square * per_r * (0.4f * alpha));
    b0 = gaussian * per_r * (SCALED_ERFC);
  } else {
    b0 = gaussian * (1.f + s + 0.5f * s * s) * (per_square * per_square * per_square);
  }
  const T source = gaussian * gaussian_factor(alpha, power), b1 = (b0 * to_float(power) + source) * per_square;
  return {b0, b1, (b1 * to_float(power + 2) + source * (2.f * alpha * alpha)) * per_square};
}

// Adds a pair to the sums of its first atom, which still lack that atom's charge. `d` points to the other.
template <class T, class Q>
FN void add_pair(LOCAL Term<Number<T>>& sum, Vec3<Number<T>> d, Number<T> square, Radial<T> b, Q charge) {
  const Vec3<Number<T>> pull = d * (chain(square, b.b1, b.b2 * -0.5f) * charge);
  sum.potential = sum.potential + chain(square, b.b0, b.b1 * -0.5f) * charge;
  sum.gradient = sum.gradient + pull;
  sum.strain = plus_outer(sum.strain, pull, d);
}

// The term from those sums. Dispersion attracts, and each pair is met from both ends.
template <class N> FN Term<N> with_charge(Term<N> sum, N charge, int power) {
  const float sign = power == 1 ? 1.f : -1.f;
  const N each = charge * (-0.5f * sign);
  return {sum.gradient * (charge * sign), sum.potential * sign, {sum.strain.diagonal * each, sum.strain.off * each}};
}

// Mathematical functions of lane values, good to a few units in float32's last place. A NaN stays one.
// A GPU has its own exp, sin, cos and atan2. Each series is Taylor's, on a range where that is enough.
FN vfloat lanewise_infinity() { return as_float(0x7f800000); }
FN vfloat lanewise_signed(vfloat size, vfloat sign) { return where(as_int(sign) < 0, -size, size); }

#if ON_HOST
FN vfloat lanewise_rsqrt(vfloat x) { return 1.f / sqrt(x); }  // the dialect's has no value at zero

FN vfloat lanewise_exp(vfloat x) {
  const vfloat bounded = clamp(x, -104.f, 89.f), n = rint(bounded * 1.44269504f);
  const vfloat r = fma(n, vfloat(1.90465430e-9f), fma(n, vfloat(-0.693147182f), bounded));
  const vfloat tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
  const vfloat series = 1.f + r * (1.f + r * (0.5f + r * (1.f / 6 + r * tail)));
  // 2^n as two factors, each of which float32 holds. Denormal results are slow, and become zero.
  const vint some = to_int(n) >> 1, rest = to_int(n) - some;
  const vfloat kept = where(x < -87.3f, vfloat(0.f), series);
  return where(x == x, kept * as_float((some + 127) << 23) * as_float((rest + 127) << 23), x);
}

// sin(x + quarters pi / 2)
FN vfloat lanewise_turned_sin(vfloat x, int quarters) {
  const vfloat n = rint(x * 0.636619772f);
  const vfloat r = fma(n, vfloat(1.71512451e-15f), fma(n, vfloat(4.37113883e-8f), fma(n, vfloat(-1.57079637f), x)));
  const vfloat s = r * r;
  const vfloat sine = r + r * s * (-1.f / 6 + s * (1.f / 120 + s * (-1.f / 5040 + s * (1.f / 362880))));
  const vfloat cosine = 1.f + s * (-0.5f + s * (1.f / 24 + s * (-1.f / 720 + s * (1.f / 40320 - s * (1.f / 3628800)))));
  const vint quadrant = to_int(n - 4.f * floor(n * 0.25f)) + quarters;
  const vfloat size = where((quadrant & 1) == 0, sine, cosine);
  return where((quadrant & 2) == 0, size, -size);
}
FN vfloat lanewise_sin(vfloat x) { return lanewise_turned_sin(x, 0); }
FN vfloat lanewise_cos(vfloat x) { return lanewise_turned_sin(x, 1); }

FN vfloat lanewise_atan2(vfloat y, vfloat x) {
  const vbool steep = abs(y) > abs(x);
  const vfloat low = where(steep, abs(x), abs(y)), high = where(steep, abs(y), abs(x));
  const vbool far = low > 0.414213562f * high;  // beyond pi / 8, the angle is taken from pi / 4
  const vfloat t = where(far, low - high, low) / where(far, low + high, where(high == 0.f, vfloat(1.f), high));
  const vfloat s = t * t;
  const vfloat tail = 1.f / 9 + s * (-1.f / 11 + s * (1.f / 13 + s * (-1.f / 15 + s * (1.f / 17))));
  vfloat angle = t + t * s * (-1.f / 3 + s * (0.2f + s * (-1.f / 7 + s * tail)));
  angle = where(far, angle + 0.785398163f, angle);
  angle = where(steep, 1.57079633f - angle, angle);
  return lanewise_signed(where(as_int(x) < 0, 3.14159265f - angle, angle), y);
}
#else
FN vfloat lanewise_rsqrt(vfloat x) { return rsqrt(x); }
FN vfloat lanewise_exp(vfloat x) { return exp(x); }
FN vfloat lanewise_sin(vfloat x) { return sin(x); }
FN vfloat lanewise_cos(vfloat x) { return cos(x); }
FN vfloat lanewise_atan2(vfloat y, vfloat x) { return atan2(y, x); }
#endif

FN vfloat lanewise_log(vfloat x) {
  // x = 2^n m with m from sqrt(1/2) to sqrt(2), and log(m) = 2 atanh(t).
  const vint bits = as_int(abs(x)) - 0x3f3504f3;
  const vfloat n = to_float(bits >> 23), m = as_float((bits & 0x7fffff) + 0x3f3504f3);
  const vfloat t = (m - 1.f) * quick_inverse(m + 1.f), s = t * t;
  const vfloat found = n * 0.693147181f + t * (2.f + s * (2.f / 3 + s * (0.4f + s * (2.f / 7 + s * (2.f / 9)))));
  const vfloat beyond = where(x == 0.f, -lanewise_infinity(), where(x > 0.f, x, vfloat(not_a_number())));
  return where((x > 0.f) & (x < lanewise_infinity()), found, beyond);
}

FN vfloat lanewise_pow(vfloat x, vfloat y) {
  const vfloat size = lanewise_exp(y * lanewise_log(abs(x)));
  const vfloat if_whole = where(floor(y * 0.5f) * 2.f == y, size, -size);
  const vfloat if_negative = where(floor(y) == y, if_whole, vfloat(not_a_number()));
  return where(y == 0.f, vfloat(1.f), where(y == 1.f, x, where(x < 0.f, if_negative, size)));
}

FN vfloat lanewise_asin(vfloat x) { return lanewise_atan2(x, sqrt((1.f - x) * (1.f + x))); }
FN vfloat lanewise_acos(vfloat x) { return lanewise_atan2(sqrt((1.f - x) * (1.f + x)), x); }

FN vfloat lanewise_cosh(vfloat x) {
  const vfloat grown = lanewise_exp(abs(x));
  return 0.5f * grown + 0.5f / grown;
}
FN vfloat lanewise_sinh(vfloat x) {
  const vfloat grown = lanewise_exp(abs(x)), s = x * x;
  const vfloat series = x + x * s * (1.f / 6 + s * (1.f / 120 + s * (1.f / 5040 + s * (1.f / 362880))));
  return where(s < 1.f, series, lanewise_signed(0.5f * grown - 0.5f / grown, x));
}
FN vfloat lanewise_tanh(vfloat x) {
  return where(abs(x) > 10.f, lanewise_signed(vfloat(1.f), x), lanewise_sinh(x) / lanewise_cosh(x));
}

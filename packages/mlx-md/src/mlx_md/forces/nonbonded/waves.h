// The cosine and sine of a wave at a position. `wave` is in turns per unit of length.
FN Two<vfloat> phase(vvec3 wave, vvec3 position) {
  const vfloat turns = dot(wave, position);
  // Half the angle is within pi / 2, where these series are exact in float32. The clamp is for padding.
  const vfloat x = clamp(turns - rint(turns), -0.5f, 0.5f) * 3.14159265358979f, s = x * x;
  vfloat sine = 1.f, cosine = 1.f;
  UNROLL for (int n = 12; n > 0; n -= 2) {
    sine = 1.f - sine * s * (1.f / (n * (n + 1)));
    cosine = 1.f - cosine * s * (1.f / (n * (n - 1)));
  }
  sine = sine * x;
  return {1.f - 2.f * sine * sine, 2.f * sine * cosine};
}

// Functions that the dialect lacks for lane values, to float32 accuracy. The coefficients are
// minimax fits for relative error. Each leading term is exact, which keeps sums free of bias.
#define PI_F 3.14159265358979f

// atan2(y, x), from -pi to pi; zero at the origin.
FN vfloat angle_of(vfloat y, vfloat x) {
  const vfloat t = min(abs(x), abs(y)) / max(max(abs(x), abs(y)), vfloat(1e-30f)), s = t * t;
  const float c[9] = {3.333333333e-01f, -1.999983068e-01f, 1.427997264e-01f, -1.104314251e-01f, 8.689533204e-02f,
                      -6.313980101e-02f, 3.657674217e-02f, -1.391925851e-02f, 2.485504290e-03f};
  vfloat p = c[8];
  UNROLL for (int k = 7; k >= 0; k--) p = fma(p, s, vfloat(c[k]));
  vfloat angle = fma(-t * s, p, t);
  angle = where(abs(y) > abs(x), 0.5f * PI_F - angle, angle);
  angle = where(x < 0.f, PI_F - angle, angle);
  return where(y < 0.f, -angle, angle);
}

// Beyond this x^2, erfc(x) and its slope are lost in rounding.
#define SCREENED_UP_TO 18.f

// For s = x^2, `value` is sqrt(pi) erf(x) / 2x, which is 1 at zero, and `slope` is -2 dvalue/ds.
struct Screening { vfloat value, slope; };
FN Screening screening(vfloat s) {
  const float p[6] = {3.333333333e-01f, 6.630906505e-02f, 1.203367009e-02f,
                      9.689603169e-04f, 5.571339608e-05f, 1.019258522e-08f};
  const float q[6] = {1.f, 4.989272931e-01f, 1.143499848e-01f, 1.546456700e-02f, 1.293766393e-03f, 5.953852058e-05f};
  const float u[6] = {6.666666667e-01f, -1.144129320e-02f, 1.711871293e-02f,
                      2.390323326e-04f, 8.966303369e-05f, 7.068070445e-07f};
  const float v[7] = {1.f, 5.828376713e-01f, 1.610979374e-01f, 2.767097771e-02f,
                      3.243724876e-03f, 2.577653228e-04f, 1.503302078e-05f};
  vfloat ps = p[5], qs = q[5], us = u[5], vs = fma(vfloat(v[6]), s, vfloat(v[5]));
  UNROLL for (int k = 4; k >= 0; k--) {
    ps = fma(ps, s, vfloat(p[k])), qs = fma(qs, s, vfloat(q[k]));
    us = fma(us, s, vfloat(u[k])), vs = fma(vs, s, vfloat(v[k]));
  }
  Screening near = {fma(-s, ps / qs, vfloat(1.f)), us / vs};
  const vbool far = s > SCREENED_UP_TO;
  if (any(far)) {
    const vfloat value = 0.886226925452758f / sqrt(s);
    near = {where(far, value, near.value), where(far, value / s, near.slope)};
  }
  return near;
}

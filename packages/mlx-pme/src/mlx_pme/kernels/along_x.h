// The transform along x, the product with the influence function, and the inverse transform.
// Essmann et al., J. Chem. Phys. 103, 8577 (1995), equations 3.9 and 4.7.
//
// A Nyquist frequency has either sign, and in a skewed cell the two differ in length. So the tables
// give each frequency twice, and the influence is the mean. After its twiddles, `tables` has for each
// row kx, the other kx and a weight, then (pi / alpha)^2 / ln 2, and lastly for each box vector one over
// the square of the longest that the mesh serves. `waves` has five rows of COLUMNS: ky, kz, the other
// two, and a weight. The weights hold the spline moduli and the constant factors.
//
// With VIRIAL, each group of a team also writes its share of the virial, as three rows of `virials`.
#include "columns.h"
#include "exponential.h"

// A wave's weight as a function of its m^2, and twice the derivative of its logarithm by m^2.
#ifdef DISPERSION_WEIGHT
// For -1/r^6. `dispersion_fits` in _laws.py gives the two polynomials in v.
FN vfloat fit_variable(vfloat square, float decay) {
  const vfloat b = sqrt(square * (decay * 0.69314718f));
  return max((2.f - b) / (2.f + b), vfloat(-2.f / 3));
}
FN vfloat weight_of(vfloat square, float decay) {
  const vfloat v = fit_variable(square, decay);
  return power_of_two(square * -decay) * (DISPERSION_WEIGHT);
}
FN vfloat slope_of(vfloat square, float decay) {
  const vfloat v = fit_variable(square, decay);
  return (DISPERSION_SLOPE) * (-2.f * 0.69314718f * decay) / (DISPERSION_WEIGHT);
}
#else
FN vfloat weight_of(vfloat square, float decay) { return power_of_two(square * -decay) / square; }
FN vfloat slope_of(vfloat square, float decay) { return -2.f * (1.f / square + decay * 0.69314718f); }
#endif

FN vfloat screened(vvec3 frequencies, Matrix reciprocal, float decay) {
  const vvec3 m = times(frequencies, reciprocal);
  const vfloat square = dot(m, m);
  return where(square == 0.f, vfloat(0.f), weight_of(square, decay));
}

#if VIRIAL
// A wave m of energy E adds E (1 + slope m m^T): Essmann's equation 2.7.
// `power` is its energy over `screened`.
FN void add_wave(LOCAL SymmetricSum& virial, vvec3 frequencies, Matrix reciprocal, float decay, vfloat power) {
  const vvec3 m = times(frequencies, reciprocal);
  const vfloat square = dot(m, m), energy = power * screened(frequencies, reciprocal, decay);
  add_outer_product(virial, m, where(square == 0.f, vfloat(0.f), energy * slope_of(square, decay)));
  virial.xx += energy, virial.yy += energy, virial.zz += energy;
}
#endif

KERNEL along_x(Team team, int member, vint lane, Scratch s, IN(float) given, IN(float) box, IN(float) tables,
               IN(float) waves,
#include "virial_output"
               OUT(float) spectrum) {
  const Worker w = worker(member, lane);
  const Columns c = columns_of(team, s);
  const Matrix m = load_matrix(box);
  vfloat wave[5];
  // WIDTH is one vector on the host, and divides WORKERS on a GPU: a worker keeps to one strip.
  const int column = c.first + w.index % STRIPS(WIDTH);
  UNROLL for (int k = 0; k < 5; k++) wave[k] = load(waves + k * COLUMNS + column, w.lane);
  load_columns(c, given, s, tables, w);
  forward<RADICES, WIDTH>(c.data, s, w);

  const float scale = 1.f / determinant(m), decay = s[5 * LENGTH];
  const Matrix reciprocal = {cross(m.b, m.c) * scale, cross(m.c, m.a) * scale, cross(m.a, m.b) * scale};
  const SHARED float* limit = s + 5 * LENGTH + 1;
  const bool outgrown =
      dot(m.a, m.a) * limit[0] > 1.f || dot(m.b, m.b) * limit[1] > 1.f || dot(m.c, m.c) * limit[2] > 1.f;
  const float per_volume = outgrown ? not_a_number() : abs(scale);
#if VIRIAL
  SymmetricSum virial = symmetric_sum(0.f);
  // The energy is half a sum over all waves. One stands for its opposite too, unless ky is its own opposite.
  const vfloat share = where((wave[0] == 0.f) | (wave[2] < 0.f), vfloat(0.5f), vfloat(1.f));
#endif
  EACH_ROUND(LENGTH, WIDTH) {
    const Task t = task<LENGTH, WIDTH>(w, turn);
    const SHARED float* x = s + 2 * LENGTH + 3 * t.row;
    const vfloat both = screened({x[0], wave[0], wave[1]}, reciprocal, decay) +
                        screened({x[1], wave[2], wave[3]}, reciprocal, decay);
    const vfloat influence = both * (wave[4] * (x[2] * per_volume));
#if VIRIAL
    if (t.own) {
      const Complex v = get(c.data, t.row, t.column, w);
      const vfloat power = where(column + w.lane < COLUMNS,
                                 (v.re * v.re + v.im * v.im) * (share * wave[4] * (x[2] * per_volume)), vfloat(0.f));
      add_wave(virial, {x[0], wave[0], wave[1]}, reciprocal, decay, power);
      add_wave(virial, {x[1], wave[2], wave[3]}, reciprocal, decay, power);
    }
#endif
    if (t.own) put(c.data, t.row, t.column, w, get(c.data, t.row, t.column, w) * influence);
  }
#if VIRIAL
  const Matrix total = over_lanes(virial);
  const int part = 3 * (team * MEMBERS + member);
  scatter_rows(virials, vint(part), with_w(in_all_lanes(total.a), 0.f), lane == 0);
  scatter_rows(virials, vint(part + 1), with_w(in_all_lanes(total.b), 0.f), lane == 0);
  scatter_rows(virials, vint(part + 2), with_w(in_all_lanes(total.c), 0.f), lane == 0);
#endif
  team_barrier();
  backward<RADICES, WIDTH>(c.data, s, w);
  store_columns(c, spectrum, w);
}

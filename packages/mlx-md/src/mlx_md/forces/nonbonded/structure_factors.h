// The first half of a plain Ewald sum. One group owns one wave, and a lane every LANES-th atom.
//
// `indices` has the wave's three whole numbers. Its first row of `waves` is the wave vector over 2 pi, and
// its energy. The second is the cosine and sine parts of the potential that it makes.
#include "waves.h"

KERNEL structure_factors(Group k, vint lane, Scratch unused, IN(float) rows, IN(float) box, IN(float) indices,
                         OUT(float) waves, int count, float damping) {
  const Matrix cell = load_matrix(box), back = inverse(cell);
  const vec3 n = xyz(load_row(indices, k)), wave = {dot(back.a, n), dot(back.b, n), dot(back.c, n)};
  vfloat cosines = 0.f, sines = 0.f;
  for (int first = 0; first < count; first += LANES) {
    const vrow atom = gather_rows(rows, min(first + lane, vint(count - 1)));
    const vfloat charge = where(first + lane < count, atom.w, vfloat(0.f));
    const Two<vfloat> at = phase(in_all_lanes(wave), xyz(atom));
    cosines += charge * at.x, sines += charge * at.y;
  }
  const float c = lane_sum(cosines), s = lane_sum(sines), square = dot(wave, wave);
  const float weight = exp(-damping * square) / (3.14159265358979f * abs(determinant(cell)) * square);
  scatter_rows(waves, vint(2 * k), with_w(in_all_lanes(wave), weight * (c * c + s * s)), lane == 0);
  scatter_rows(waves, vint(2 * k + 1), vrow{2.f * weight * c, 2.f * weight * s, 0.f, 0.f}, lane == 0);
}

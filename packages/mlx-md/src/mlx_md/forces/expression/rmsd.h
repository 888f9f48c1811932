// The RMSD of listed atoms from a reference, after the best rotation (Horn, J. Opt. Soc. Am. A 4, 629,
// 1987). One group of lanes does it all. `data` has columns of `count`: the reference's x, y and z, with
// its mean at the origin, and the atoms.
#include "points.h"

#define SQUARINGS 26  // each squares the ratio of two eigenvalues, so this parts any that float32 can

FN vvec3 reference_at(const DEVICE float* data, int count, vint lane) {
  return {load(data, lane), load(data + count, lane), load(data + 2 * count, lane)};
}

// Takes a reference vector to the frame of the atoms, for s = sum of outer(reference, atom). Its
// quaternion is the leading eigenvector of Horn's matrix, which remains when that is squared often.
FN Matrix best_rotation(Matrix s) {
  const float shift = 2.f * sqrt(dot(s.a, s.a) + dot(s.b, s.b) + dot(s.c, s.c)) + 1e-15f;
  float m[4][4] = {{s.a.x + s.b.y + s.c.z + shift, s.b.z - s.c.y, s.c.x - s.a.z, s.a.y - s.b.x},
                   {s.b.z - s.c.y, s.a.x - s.b.y - s.c.z + shift, s.a.y + s.b.x, s.c.x + s.a.z},
                   {s.c.x - s.a.z, s.a.y + s.b.x, s.b.y - s.a.x - s.c.z + shift, s.b.z + s.c.y},
                   {s.a.y - s.b.x, s.c.x + s.a.z, s.b.z + s.c.y, s.c.z - s.a.x - s.b.y + shift}};
  for (int turn = 0; turn < SQUARINGS; turn++) {
    float square[4][4];
    UNROLL for (int k = 0; k < 16; k++) {
      const int i = k / 4, j = k % 4;
      square[i][j] = m[i][0] * m[j][0] + m[i][1] * m[j][1] + m[i][2] * m[j][2] + m[i][3] * m[j][3];
    }
    const float scale = 1.f / (square[0][0] + square[1][1] + square[2][2] + square[3][3]);
    UNROLL for (int k = 0; k < 16; k++) m[k / 4][k % 4] = square[k / 4][k % 4] * scale;
  }
  float w = 0.f, x = 0.f, y = 0.f, z = 0.f, largest = -1.f;
  UNROLL for (int i = 0; i < 4; i++)
    if (!(m[i][i] <= largest)) largest = m[i][i], w = m[i][0], x = m[i][1], y = m[i][2], z = m[i][3];
  const float t = 2.f / (w * w + x * x + y * y + z * z);
  return {{1.f - t * (y * y + z * z), t * (x * y + w * z), t * (x * z - w * y)},
          {t * (x * y - w * z), 1.f - t * (x * x + z * z), t * (y * z + w * x)},
          {t * (x * z + w * y), t * (y * z - w * x), 1.f - t * (x * x + y * y)}};
}

KERNEL rmsd(Group group, vint lane, Scratch scratch, IN(float) positions, IN(float) corrections, IN(int) images,
            IN(float) box, IN(float) data, SUM(float) forces, int count) {
  const Atoms atoms = {positions, corrections, images};
  const Matrix cell = load_matrix(box);
  const DEVICE float* members = data + 3 * count;
  const Point origin = point_at(atoms, vint(to_int(members[0])));
  const vvec3 zero = in_all_lanes(vec3{0.f, 0.f, 0.f});
  vvec3 sum = zero, a = zero, b = zero, c = zero;
  EACH_SPAN(at, count, ALONE) {
    const vvec3 x = where(lane + at < count, way(origin, point_at(atoms, indices_at(members + at, lane)), cell), zero);
    const vvec3 y = reference_at(data + at, count, lane);
    sum = sum + x, a = a + x * y.x, b = b + x * y.y, c = c + x * y.z;
  }
  const vvec3 center = in_all_lanes(lane_sums(sum) * (1.f / to_float(count)));
  const Matrix rotation = best_rotation(Matrix{lane_sums(a), lane_sums(b), lane_sums(c)});

  // The deviations are summed themselves, as the eigenvalue would give their sum to few digits.
  float deviation = 0.f;
  for (int pushing = 0; pushing < 2; pushing++) {
    const float scale = deviation > 1e-10f ? -1.f / (to_float(count) * deviation) : 0.f;
    vfloat squares = 0.f;
    EACH_SPAN(at, count, ALONE) {
      const Point p = point_at(atoms, indices_at(members + at, lane));
      const vvec3 d = way(origin, p, cell) - center - times(reference_at(data + at, count, lane), rotation);
      squares += where(lane + at < count, dot(d, d), vfloat(0.f));
      const vfloat share = where(lane + at == 0, vfloat(deviation), vfloat(0.f));
      if (pushing) add_rows(forces, p.atom, with_w(d * scale, share), lane + at < count);
    }
    deviation = sqrt(lane_sum(squares) / to_float(count));
  }
}

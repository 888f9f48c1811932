// Random numbers that depend only on the seed, a purpose, the atom and the 64-bit step.
#include "settings.h"

// Threefry-4x32-20 (Salmon, Moraes, Dror and Shaw, SC11, 2011), in place.
FN void threefry(LOCAL vuint* x, const LOCAL uint* key) {
  const int turns[8][2] = {{10, 26}, {11, 21}, {13, 27}, {23, 5}, {6, 20}, {17, 11}, {25, 10}, {18, 20}};
  const uint keys[5] = {key[0], key[1], key[2], key[3], 0x1bd11bdau ^ key[0] ^ key[1] ^ key[2] ^ key[3]};
  UNROLL for (int k = 0; k < 4; k++) x[k] += keys[k];
  UNROLL for (int n = 0; n < 20; n++) {
    UNROLL for (int side = 0; side < 2; side++) {
      const int a = 2 * side, b = (n + side) % 2 ? 3 : 1, turn = turns[n % 8][side];
      x[a] += x[b];
      x[b] = ((x[b] << turn) | (x[b] >> (32 - turn))) ^ x[a];
    }
    if (n % 4 == 3) {
      UNROLL for (int k = 0; k < 4; k++) x[k] += keys[(n / 4 + 1 + k) % 5];
      x[3] += uint(n / 4 + 1);
    }
  }
}

// sqrt(-2 ln u) for u uniform in (0, 1], from the series of artanh about the nearest power of two.
FN vfloat gaussian_radius(vuint bits) {
  const vint u = as_int(to_float(to_int(bits >> 1)) + 0.5f);  // times 2^31
  const vint exponent = (u - 0x3f3504f3) >> 23;
  const vfloat m = as_float(u - (exponent << 23)), s = (m - 1.f) / (m + 1.f), s2 = s * s;
  const vfloat log_m = 2.f * s * (1.f + s2 * (1.f / 3 + s2 * (1.f / 5 + s2 * (1.f / 7 + s2 * (1.f / 9)))));
  return sqrt(max(-2.f * (log_m + to_float(exponent - 31) * 0.69314718f), vfloat(0.f)));
}

// The cosine and sine of an angle uniform in [-pi, pi), from the series of a quarter of it.
FN Two<vfloat> random_direction(vuint bits) {
  const vfloat t = to_float(to_int(bits)) * (3.14159265f / 4 / 2147483648.f), t2 = t * t;
  const vfloat s = t * (1.f - t2 * (1.f / 6 - t2 * (1.f / 120 - t2 * (1.f / 5040 - t2 * (1.f / 362880)))));
  const vfloat c = 1.f - t2 * (1.f / 2 - t2 * (1.f / 24 - t2 * (1.f / 720 - t2 * (1.f / 40320))));
  const vfloat c2 = 1.f - 2.f * s * s, s2 = 2.f * s * c;
  return {c2 * c2 - s2 * s2, 2.f * s2 * c2};
}

// Fills the four words of `x`.
FN void random_bits(const DEVICE int* clock, int purpose, vint atom, LOCAL vuint* x) {
  const uint key[4] = {uint(clock[SEED_LOW]), uint(clock[SEED_HIGH]), uint(purpose), 0u};
  x[0] = to_uint(atom), x[1] = uint(clock[STEP_LOW]), x[2] = uint(clock[STEP_HIGH]), x[3] = 0u;
  threefry(x, key);
}

FN vfloat unit_interval(vuint bits) { return (to_float(to_int(bits >> 9)) + 0.5f) * (1.f / 8388608); }
FN vrow uniform_row(const DEVICE int* clock, int purpose, vint index) {
  vuint x[4];
  random_bits(clock, purpose, index, x);
  return {unit_interval(x[0]), unit_interval(x[1]), unit_interval(x[2]), unit_interval(x[3])};
}

// Box and Muller, Ann. Math. Stat. 29, 610 (1958).
FN vvec3 gaussian(const DEVICE int* clock, int purpose, vint atom) {
  vuint x[4];
  random_bits(clock, purpose, atom, x);
  const vfloat radius = gaussian_radius(x[0]);
  const Two<vfloat> first = random_direction(x[1]);
  return {radius * first.x, radius * first.y, gaussian_radius(x[2]) * random_direction(x[3]).x};
}

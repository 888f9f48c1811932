// Lane operations for CUDA and Metal, in terms of the few that their preludes define.
#define LANES 32
#define ON_HOST 0

namespace simt {

typedef float vfloat;
typedef int vint;
typedef uint vuint;
typedef bool vbool;
#include "types.h"

FN bool any(bool m) { return ballot(m) != 0; }
FN bool all(bool m) { return ballot(m) == -1; }
FN bool bit_of_lane(int bits, int lane) { return ((uint(bits) >> lane) & 1u) != 0; }
FN float lane_sum(float x) {
  UNROLL for (int bit = 16; bit > 0; bit /= 2) x += swap_lanes(x, bit);
  return x;
}
FN float lane_min(float x) {
  UNROLL for (int bit = 16; bit > 0; bit /= 2) x = min(x, swap_lanes(x, bit));
  return x;
}
FN float lane_max(float x) {
  UNROLL for (int bit = 16; bit > 0; bit /= 2) x = max(x, swap_lanes(x, bit));
  return x;
}
FN int lane_prefix_sum(int x, int lane) {
  UNROLL for (int step = 1; step < 32; step *= 2) {
    const int below = from_lane(x, (lane - step) & 31);
    x += lane >= step ? below : 0;
  }
  return x;
}

FN void atomic_max(DEVICE int* p, int lane, int x) { if (lane == 0) atomic_max(p, x); }

FN float load(const DEVICE float* p, int lane) { return p[lane]; }
FN int load(const DEVICE int* p, int lane) { return p[lane]; }
FN float load_scratch(const SHARED float* p, int lane) { return p[lane]; }
FN int load_scratch(const SHARED int* p, int lane) { return p[lane]; }
template <class P, class T> FN void store(P p, int lane, T x) { p[lane] = x; }
template <class P, class T> FN void store(P p, int lane, T x, bool m) { if (m) p[lane] = x; }
template <class P, class T> FN void append(P p, int lane, T x, bool m, int bits) {
  const int before = popcount(int(uint(bits) & ((1u << lane) - 1u)));
  if (m) p[before] = x;
}
template <class P, class T> FN void append_loosely(P p, int lane, T x, bool m, int bits) {
  append(p, lane, x, m, bits);
}
FN float gather(const DEVICE float* p, int index) { return p[index]; }
FN int gather(const DEVICE int* p, int index) { return p[index]; }
template <class P, class T> FN void scatter(P p, int index, T x, bool m) { if (m) p[index] = x; }

FN row load_row(const DEVICE float* p, int index) {
  const float4 r = ((const DEVICE float4*)p)[index];
  return {r.x, r.y, r.z, r.w};
}
FN void store_row(DEVICE float* p, int index, row r) {
  float4 v;
  v.x = r.x, v.y = r.y, v.z = r.z, v.w = r.w;
  ((DEVICE float4*)p)[index] = v;
}
FN void add_row(DEVICE float* p, int index, row r) { add_four(p + 4 * index, r.x, r.y, r.z, r.w); }
FN row load_rows(const DEVICE float* p, int first, int lane) { return load_row(p, first + lane); }
FN row gather_rows(const DEVICE float* p, int index) { return load_row(p, index); }
FN Two<float> gather_twos(const DEVICE float* p, int index) {
  const float2 r = ((const DEVICE float2*)p)[index];
  return {r.x, r.y};
}
FN void scatter_rows(DEVICE float* p, int index, row r, bool m) { if (m) store_row(p, index, r); }
FN void add_rows(DEVICE float* p, int index, row r, bool m) { if (m) add_row(p, index, r); }

// Lane l ends with the sum of v[l / 4] over all lanes. Each round halves the values that it holds.
FN float eight_lane_sums(LOCAL float* v, int lane) {
  UNROLL for (int n = 4; n > 0; n /= 2) {
    const bool upper = (lane & (4 * n)) != 0;
    UNROLL for (int i = 0; i < 4; i++)
      if (i < n) v[i] = (upper ? v[i + n] : v[i]) + swap_lanes(upper ? v[i] : v[i + n], 4 * n);
  }
  v[0] += swap_lanes(v[0], 2);
  return v[0] + swap_lanes(v[0], 1);
}
FN void add_eight_lane_sums(DEVICE float* p, int first, int lane, LOCAL float* x, LOCAL float* y, LOCAL float* z) {
  const float sx = eight_lane_sums(x, lane), sy = eight_lane_sums(y, lane), sz = eight_lane_sums(z, lane);
  add_rows(p, first + lane / 4, row{sx, sy, sz, 0.f}, lane % 4 == 0);
}

}  // namespace simt

// The kernel dialect on Metal. A lane value is one thread's scalar.
// A bare library function may be the fast, inexact one, so each is named in full.
#define FN inline __attribute__((always_inline))
#define LOCAL thread
#define DEVICE device
#define SHARED threadgroup
#define UNROLL _Pragma("clang loop unroll(full)")
#define RESTRICT

namespace simt {

FN float min(float x, float limit) { return metal::precise::fmin(x, limit); }
FN float max(float x, float limit) { return metal::precise::fmax(x, limit); }
FN float abs(float x) { return metal::fabs(x); }
FN float floor(float x) { return metal::floor(x); }
FN float rint(float x) { return metal::rint(x); }
FN float fma(float a, float b, float c) { return metal::fma(a, b, c); }
FN float sqrt(float x) { return metal::precise::sqrt(x); }
FN float exp(float x) { return metal::precise::exp(x); }
FN float sin(float x) { return metal::precise::sin(x); }
FN float cos(float x) { return metal::precise::cos(x); }
FN float atan2(float y, float x) { return metal::precise::atan2(y, x); }
FN float rsqrt(float x) { return metal::fast::rsqrt(x); }
FN float quick_inverse(float x) { return 1.f / x; }
FN int as_int(float x) { return as_type<int>(x); }
FN float as_float(int x) { return as_type<float>(x); }
FN int popcount(int x) { return int(metal::popcount(uint(x))); }

FN float from_lane(float x, int k) { return metal::simd_shuffle(x, ushort(k & 31)); }
FN int from_lane(int x, int k) { return metal::simd_shuffle(x, ushort(k & 31)); }
FN float swap_lanes(float x, int bit) { return metal::simd_shuffle_xor(x, ushort(bit)); }
FN int ballot(bool m) { return int(uint(metal::simd_vote::vote_t(metal::simd_ballot(m)))); }
FN void group_barrier() { metal::simdgroup_barrier(metal::mem_flags::mem_threadgroup); }
FN void team_barrier() { metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup); }

FN void add(device float* p, float x) {
  metal::atomic_fetch_add_explicit((device metal::atomic<float>*)p, x, metal::memory_order_relaxed);
}
FN int atomic_add(device int* p, int x) {
  return metal::atomic_fetch_add_explicit((device metal::atomic<int>*)p, x, metal::memory_order_relaxed);
}
FN void atomic_max(device int* p, int x) {
  metal::atomic_fetch_max_explicit((device metal::atomic<int>*)p, x, metal::memory_order_relaxed);
}
FN void add_four(device float* p, float x, float y, float z, float w) {
  if (x != 0.f) add(p, x);
  if (y != 0.f) add(p + 1, y);
  if (z != 0.f) add(p + 2, z);
  if (w != 0.f) add(p + 3, w);
}

}  // namespace simt

#include "gpu.h"

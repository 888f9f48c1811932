// The kernel dialect on CUDA. A lane value is one thread's scalar.
#define FN __device__ __forceinline__
#define LOCAL
#define DEVICE
#define SHARED
#define UNROLL _Pragma("unroll")
#define RESTRICT __restrict__

namespace simt {

typedef unsigned int uint;

FN float min(float x, float limit) { return fminf(x, limit); }
FN float max(float x, float limit) { return fmaxf(x, limit); }
FN float abs(float x) { return fabsf(x); }
FN float floor(float x) { return floorf(x); }
FN float rint(float x) { return rintf(x); }
FN float fma(float a, float b, float c) { return fmaf(a, b, c); }
FN float sqrt(float x) { return sqrtf(x); }
FN float exp(float x) { return expf(x); }
FN float sin(float x) { return sinf(x); }
FN float cos(float x) { return cosf(x); }
FN float atan2(float y, float x) { return atan2f(y, x); }
FN float rsqrt(float x) {
  float y;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}
FN float quick_inverse(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}
FN int as_int(float x) { return __float_as_int(x); }
FN float as_float(int x) { return __int_as_float(x); }
FN int popcount(int x) { return __popc(x); }

FN float from_lane(float x, int k) { return __shfl_sync(~0u, x, k); }
FN int from_lane(int x, int k) { return __shfl_sync(~0u, x, k); }
FN float swap_lanes(float x, int bit) { return __shfl_xor_sync(~0u, x, bit); }
FN int ballot(bool m) { return int(__ballot_sync(~0u, m)); }
FN void group_barrier() { __syncwarp(); }
FN void team_barrier() { __syncthreads(); }

FN void add(float* p, float x) { atomicAdd(p, x); }
FN int atomic_add(int* p, int x) { return atomicAdd(p, x); }
FN void atomic_max(int* p, int x) { atomicMax(p, x); }
FN void add_four(float* p, float x, float y, float z, float w) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(p), "f"(x), "f"(y), "f"(z), "f"(w));
#else
  if (x != 0.f) add(p, x);
  if (y != 0.f) add(p + 1, y);
  if (z != 0.f) add(p + 2, z);
  if (w != 0.f) add(p + 3, w);
#endif
}

}  // namespace simt

#include "gpu.h"

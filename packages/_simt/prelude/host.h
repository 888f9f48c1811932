// The kernel dialect on a CPU. A group has as many lanes as a vector register has floats, and a
// team has one member. Each thread has its own copy of a SUM output, so nothing here is atomic.
#define FN inline __attribute__((always_inline))
#define LOCAL
#define DEVICE
#define SHARED
#define UNROLL _Pragma("GCC unroll 64")
#define RESTRICT __restrict
#define ON_HOST 1

#if defined(__AVX512DQ__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif
#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace simt {

typedef unsigned int uint;

FN float min(float x, float limit) { return x < limit ? x : limit; }
FN float max(float x, float limit) { return x > limit ? x : limit; }
FN float abs(float x) { return __builtin_fabsf(x); }
FN float floor(float x) { return __builtin_floorf(x); }
FN float rint(float x) { return __builtin_rintf(x); }
FN float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
FN float sqrt(float x) { return __builtin_sqrtf(x); }
FN float exp(float x) { return __builtin_expf(x); }
FN float sin(float x) { return __builtin_sinf(x); }
FN float cos(float x) { return __builtin_cosf(x); }
FN float atan2(float y, float x) { return __builtin_atan2f(y, x); }
FN float rsqrt(float x) { return 1.f / sqrt(x); }
FN int as_int(float x) { return __builtin_bit_cast(int, x); }
FN float as_float(int x) { return __builtin_bit_cast(float, x); }
FN int popcount(int x) { return __builtin_popcount(x); }
FN void group_barrier() {}
FN void team_barrier() {}
FN void add(float* p, float x) { *p += x; }
FN int atomic_add(int* p, int x) { return (*p += x) - x; }
FN void atomic_max(int* p, int x) { *p = x > *p ? x : *p; }

#include "host_lanes.h"
#include "types.h"
#include "host_memory.h"

}  // namespace simt

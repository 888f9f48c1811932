// The part of Metal's library that the kernels use, as C++ that runs.
// The type check covers address spaces. One is kept here, as kernels overload functions on it.
#include "runtime.h"

#define __METAL_VERSION__ 310
#define device
#define constant
#define threadgroup __attribute__((address_space(3)))
#define thread

typedef int int32_t;
typedef float float2 __attribute__((ext_vector_type(2)));
typedef float float4 __attribute__((ext_vector_type(4)));
template <class To, class From> To as_type(From x) { return __builtin_bit_cast(To, x); }

namespace metal {

inline float fabs(float x) { return __builtin_fabsf(x); }
inline float floor(float x) { return __builtin_floorf(x); }
inline float rint(float x) { return __builtin_rintf(x); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline uint popcount(uint x) { return __builtin_popcount(x); }

namespace precise {
inline float fmin(float a, float b) { return __builtin_fminf(a, b); }
inline float fmax(float a, float b) { return __builtin_fmaxf(a, b); }
inline float sqrt(float x) { return __builtin_sqrtf(x); }
inline float exp(float x) { return __builtin_expf(x); }
inline float sin(float x) { return __builtin_sinf(x); }
inline float cos(float x) { return __builtin_cosf(x); }
inline float atan2(float y, float x) { return __builtin_atan2f(y, x); }
}  // namespace precise

namespace fast {
inline float rsqrt(float x) { return 1.f / __builtin_sqrtf(x); }
}

#define WAITS inline __attribute__((always_inline))

template <class T> WAITS T simd_shuffle(T x, ushort lane) {
  return as_type<T>(emulator::shuffle(as_type<uint>(x), lane, false));
}
template <class T> WAITS T simd_shuffle_xor(T x, ushort bits) {
  return as_type<T>(emulator::shuffle(as_type<uint>(x), bits, true));
}

struct simd_vote {
  typedef unsigned long vote_t;
  vote_t bits;
  explicit operator vote_t() const { return bits; }
};
// Metal leaves the upper 32 bits undefined.
WAITS simd_vote simd_ballot(bool vote) { return {0xa5a5a5a500000000 | emulator::ballot(vote)}; }

enum class mem_flags {
  mem_none = 0,
  mem_device = emulator::DEVICE_MEMORY,
  mem_threadgroup = emulator::THREADGROUP_MEMORY
};
inline mem_flags operator|(mem_flags a, mem_flags b) { return mem_flags(int(a) | int(b)); }
WAITS void simdgroup_barrier(mem_flags flags) { emulator::simdgroup_barrier(int(flags)); }
WAITS void threadgroup_barrier(mem_flags flags) { emulator::threadgroup_barrier(int(flags)); }

#undef WAITS

enum memory_order { memory_order_relaxed };
template <class T> struct atomic { T value; };
template <class T> T atomic_fetch_add_explicit(atomic<T>* p, T x, memory_order) {
  return emulator::atomic_add(&p->value, x);
}
inline int atomic_fetch_max_explicit(atomic<int>* p, int x, memory_order) {
  return emulator::atomic_max(&p->value, x);
}

}  // namespace metal

using namespace metal;

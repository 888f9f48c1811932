// Lane values as vector registers, and arithmetic on them.
typedef float nfloat __attribute__((vector_size(4 * LANES)));
typedef int nint __attribute__((vector_size(4 * LANES)));
typedef uint nuint __attribute__((vector_size(4 * LANES)));
#define EACH_LANE UNROLL for (int l = 0; l < LANES; l++)

// A scalar converts only to the lane type of its own kind: write 2.f, not 2, beside a vfloat.
template <class A, class B> struct Same {};
template <class A> struct Same<A, A> { typedef int yes; };
#define LANE_TYPE(Name, Native, Scalar)                                                       \
  struct Name {                                                                               \
    Native v;                                                                                 \
    Name() = default;                                                                         \
    FN Name(Native x) : v(x) {}                                                               \
    template <class T, typename Same<T, Scalar>::yes = 0> FN Name(T x) : v(x - Native{}) {}   \
  };
LANE_TYPE(vfloat, nfloat, float) LANE_TYPE(vint, nint, int) LANE_TYPE(vuint, nuint, uint)

#define BINARY(T, op)                                       \
  FN T operator op(T a, T b) { return a.v op b.v; }         \
  FN void operator op##=(T& a, T b) { a = a op b; }
#define INTEGER(T)                                                                 \
  BINARY(T, +) BINARY(T, -) BINARY(T, *) BINARY(T, &) BINARY(T, |) BINARY(T, ^)    \
  FN T operator<<(T a, int n) { return a.v << n; }                                 \
  FN T operator>>(T a, int n) { return a.v >> n; }
BINARY(vfloat, +) BINARY(vfloat, -) BINARY(vfloat, *) BINARY(vfloat, /) INTEGER(vint) INTEGER(vuint)
FN vfloat operator-(vfloat a) { return -a.v; }
FN vint operator-(vint a) { return -a.v; }

#if LANES == 16
struct vbool { __mmask16 v; };
#define COMPARE(op, real, whole)                                                                    \
  FN vbool operator op(vfloat a, vfloat b) { return {_mm512_cmp_ps_mask(a.v, b.v, real)}; }         \
  FN vbool operator op(vint a, vint b) { return {_mm512_cmp##whole##_epi32_mask((__m512i)a.v, (__m512i)b.v)}; }
FN vfloat where(vbool m, vfloat a, vfloat b) { return (nfloat)_mm512_mask_blend_ps(m.v, b.v, a.v); }
// Asked to widen a mask, g++ 12 may spill its 16 bits and load 32.
FN int ballot(vbool m) {
  int bits;
  asm("kmovw %1, %0" : "=r"(bits) : "k"(m.v));
  return bits;
}
FN vbool bit_of_lane(int bits, vint) { return {__mmask16(bits)}; }
#else
struct vbool { nint v; };
#define COMPARE(op, real, whole)                                      \
  FN vbool operator op(vfloat a, vfloat b) { return {a.v op b.v}; }   \
  FN vbool operator op(vint a, vint b) { return {a.v op b.v}; }
FN vfloat where(vbool m, vfloat a, vfloat b) { return (nfloat)((m.v & (nint)a.v) | (~m.v & (nint)b.v)); }
FN int ballot(vbool m) {
#if LANES == 8
  return _mm256_movemask_ps((nfloat)m.v);
#else
  return (m.v[0] & 1) | (m.v[1] & 2) | (m.v[2] & 4) | (m.v[3] & 8);
#endif
}
FN vbool bit_of_lane(int bits, vint lane) { return {(((nint{} + 1) << lane.v) & bits) != 0}; }
#endif
COMPARE(<, _CMP_LT_OQ, lt) COMPARE(<=, _CMP_LE_OQ, le) COMPARE(==, _CMP_EQ_OQ, eq)
COMPARE(>, _CMP_GT_OQ, gt) COMPARE(>=, _CMP_GE_OQ, ge) COMPARE(!=, _CMP_NEQ_UQ, neq)
FN vbool operator&(vbool a, vbool b) { return {decltype(a.v)(a.v & b.v)}; }
FN vbool operator|(vbool a, vbool b) { return {decltype(a.v)(a.v | b.v)}; }
FN vbool operator!(vbool a) { return {decltype(a.v)(~a.v)}; }

FN vint as_int(vfloat x) { return (nint)x.v; }
FN vfloat as_float(vint x) { return (nfloat)x.v; }
FN vfloat to_float(vint x) { return __builtin_convertvector(x.v, nfloat); }
FN vint to_int(vfloat x) { return __builtin_convertvector(x.v, nint); }
FN vint to_int(vuint x) { return (nint)x.v; }
FN vuint to_uint(vint x) { return (nuint)x.v; }
FN vint where(vbool m, vint a, vint b) { return as_int(where(m, as_float(a), as_float(b))); }
FN vint min(vint a, vint b) { return a.v < b.v ? a.v : b.v; }
FN vint max(vint a, vint b) { return a.v > b.v ? a.v : b.v; }
FN vfloat quick_inverse(vfloat x) { return 1.f / x; }
FN vfloat abs(vfloat x) { return as_float(as_int(x) & 0x7fffffff); }

#if LANES == 16
#define X86(name, ...) (nfloat)_mm512_##name##_ps(__VA_ARGS__)
#define ROUNDED(x, mode) X86(roundscale, x.v, mode)
#define RSQRT_ESTIMATE(x) X86(rsqrt14, x.v)
#elif LANES == 8
#define X86(name, ...) (nfloat)_mm256_##name##_ps(__VA_ARGS__)
#define ROUNDED(x, mode) X86(round, x.v, mode)
#define RSQRT_ESTIMATE(x) X86(rsqrt, x.v)
#endif
#if LANES > 4
FN vfloat min(vfloat x, vfloat limit) { return X86(min, x.v, limit.v); }
FN vfloat max(vfloat x, vfloat limit) { return X86(max, x.v, limit.v); }
FN vfloat floor(vfloat x) { return ROUNDED(x, _MM_FROUND_TO_NEG_INF); }
FN vfloat rint(vfloat x) { return ROUNDED(x, _MM_FROUND_TO_NEAREST_INT); }
FN vfloat sqrt(vfloat x) { return X86(sqrt, x.v); }
FN vfloat fma(vfloat a, vfloat b, vfloat c) { return X86(fmadd, a.v, b.v, c.v); }
FN vfloat rsqrt(vfloat x) {
  const vfloat y = RSQRT_ESTIMATE(x);
  return y + (y * 0.5f) * (1.f - (x * y) * y);  // one Newton step
}
#else
#define MAP(expression) { nfloat r; EACH_LANE r[l] = expression; return r; }
FN vfloat min(vfloat x, vfloat limit) { return where(x < limit, x, limit); }
FN vfloat max(vfloat x, vfloat limit) { return where(x > limit, x, limit); }
FN vfloat floor(vfloat x) MAP(floor(x.v[l]))
FN vfloat rint(vfloat x) MAP(rint(x.v[l]))
FN vfloat sqrt(vfloat x) MAP(sqrt(x.v[l]))
FN vfloat fma(vfloat a, vfloat b, vfloat c) MAP(fma(a.v[l], b.v[l], c.v[l]))
FN vfloat rsqrt(vfloat x) { return 1.f / sqrt(x); }
#endif

FN vint lane_numbers() { nint r; EACH_LANE r[l] = l; return r; }
FN bool any(vbool m) { return ballot(m) != 0; }
FN bool all(vbool m) { return ballot(m) == (1 << LANES) - 1; }
FN float from_lane(vfloat x, int k) { return x.v[k]; }
FN int from_lane(vint x, int k) { return x.v[k]; }
FN vfloat swap_lanes(vfloat x, int bit) { nfloat r; EACH_LANE r[l] = x.v[l ^ bit]; return r; }
#define REDUCTION(name, expression)                         \
  FN float name(vfloat x) {                                 \
    UNROLL for (int bit = LANES / 2; bit > 0; bit /= 2) {   \
      const vfloat y = swap_lanes(x, bit);                  \
      x = expression;                                       \
    }                                                       \
    return x.v[0];                                          \
  }
REDUCTION(lane_sum, x + y) REDUCTION(lane_min, min(x, y)) REDUCTION(lane_max, max(x, y))
FN vint lane_prefix_sum(vint x, vint) {
  int sum = 0;
  EACH_LANE x.v[l] = sum += x.v[l];
  return x;
}

// Loads and stores of lane values. MLX's buffers are only 8-byte aligned, hence the memcpy.
// Rows move 16 bytes a lane and are transposed, which beats the gather instructions.
typedef float quad __attribute__((vector_size(16), aligned(4)));

FN void atomic_max(int* p, vint, int x) { atomic_max(p, x); }

FN vfloat load(const float* p, vint) { nfloat r; __builtin_memcpy(&r, p, sizeof r); return r; }
FN vint load(const int* p, vint lane) { return as_int(load((const float*)p, lane)); }
FN vfloat load_scratch(const float* p, vint lane) { return load(p, lane); }
FN vint load_scratch(const int* p, vint lane) { return load(p, lane); }
FN void store(float* p, vint, vfloat x) { __builtin_memcpy(p, &x.v, sizeof x.v); }
FN void store(int* p, vint lane, vint x) { store((float*)p, lane, as_float(x)); }
FN void store(float* p, vint, vfloat x, vbool m) {
#if LANES == 16
  _mm512_mask_storeu_ps(p, m.v, x.v);
#elif LANES == 8
  if (all(m)) __builtin_memcpy(p, &x.v, sizeof x.v);  // a masked store is slow on AMD's cores
  else _mm256_maskstore_ps(p, (__m256i)m.v, x.v);
#else
  EACH_LANE if (m.v[l]) p[l] = x.v[l];
#endif
}
FN void store(int* p, vint lane, vint x, vbool m) { store((float*)p, lane, as_float(x), m); }

#if LANES == 16
FN vfloat compressed(vfloat x, int bits) { return (nfloat)_mm512_mask_compress_ps(x.v, bits, x.v); }
#else
struct SetBits {
  unsigned char at[1 << LANES][LANES] = {};
  constexpr SetBits() {
    for (int bits = 0; bits < 1 << LANES; bits++)
      for (int l = 0, n = 0; l < LANES; l++)
        if (bits >> l & 1) at[bits][n++] = l;
  }
};
static constexpr SetBits set_bits;
FN vfloat compressed(vfloat x, int bits) {
  const unsigned char* at = set_bits.at[bits];
#if LANES == 8
  return (nfloat)_mm256_permutevar8x32_ps(x.v, _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)at)));
#else
  return nfloat{x.v[at[0]], x.v[at[1]], x.v[at[2]], x.v[at[3]]};
#endif
}
#endif
FN void append_loosely(float* p, vint lane, vfloat x, vbool, int bits) { store(p, lane, compressed(x, bits)); }
FN void append_loosely(int* p, vint lane, vint x, vbool, int bits) {
  store((float*)p, lane, compressed(as_float(x), bits));
}
FN void append(float* p, vint lane, vfloat x, vbool, int bits) {
  store(p, lane, compressed(x, bits), lane < popcount(bits));
}
FN void append(int* p, vint lane, vint x, vbool m, int bits) { append((float*)p, lane, as_float(x), m, bits); }

// Lane values that pass through memory, from where scalar code reads them faster than from a register.
template <class T> struct Spilled {
  alignas(4 * LANES) T at[LANES];
  template <class V> FN Spilled(V x) {
    __builtin_memcpy(at, &x.v, sizeof at);
    asm("" : "+m"(at));
  }
};
FN vfloat gather(const float* p, vint index) {
  const Spilled<int> i(index);
  nfloat r;
  EACH_LANE r[l] = p[i.at[l]];
  return r;
}
FN vint gather(const int* p, vint index) { return as_int(gather((const float*)p, index)); }
FN void scatter(float* p, vint index, vfloat x, vbool m) {
  for (int bits = ballot(m); bits; bits &= bits - 1) p[index.v[__builtin_ctz(bits)]] = x.v[__builtin_ctz(bits)];
}
FN void scatter(int* p, vint index, vint x, vbool m) { scatter((float*)p, index, as_float(x), m); }

FN row load_row(const float* p, int index) { p += 4l * index; return {p[0], p[1], p[2], p[3]}; }
FN void store_row(float* p, int index, row r) { ((quad*)p)[index] = quad{r.x, r.y, r.z, r.w}; }
FN void add_row(float* p, int index, row r) { ((quad*)p)[index] += quad{r.x, r.y, r.z, r.w}; }

// Transposes each 4x4 tile that the same four lanes of the four values form.
FN vrow transposed(vrow r) {
#if LANES > 4
#define ZIP(side, a, b) X86(unpack##side, a, b)
#else
#define ZIP_lo(a, b) nfloat{a[0], b[0], a[1], b[1]}
#define ZIP_hi(a, b) nfloat{a[2], b[2], a[3], b[3]}
#define ZIP(side, a, b) ZIP_##side(a, b)
#endif
  const nfloat p = ZIP(lo, r.x.v, r.z.v), q = ZIP(lo, r.y.v, r.w.v);
  const nfloat s = ZIP(hi, r.x.v, r.z.v), t = ZIP(hi, r.y.v, r.w.v);
  return {ZIP(lo, p, q), ZIP(hi, p, q), ZIP(lo, s, t), ZIP(hi, s, t)};
}
// The rows of lanes l, l + 4 and so on, side by side.
template <class Fetch> FN vfloat every_fourth(int l, Fetch fetch) {
#if LANES == 16
  __m512 r = _mm512_castps128_ps512(fetch(l));
  r = _mm512_mask_broadcast_f32x4(r, 0x00f0, fetch(l + 4));
  r = _mm512_mask_broadcast_f32x4(r, 0x0f00, fetch(l + 8));
  return (nfloat)_mm512_mask_broadcast_f32x4(r, 0xf000, fetch(l + 12));
#elif LANES == 8
  return (nfloat)_mm256_insertf128_ps(_mm256_castps128_ps256(fetch(l)), fetch(l + 4), 1);
#else
  return (nfloat)fetch(l);
#endif
}
template <class Fetch> FN vrow fetch_rows(Fetch f) {
  return transposed({every_fourth(0, f), every_fourth(1, f), every_fourth(2, f), every_fourth(3, f)});
}
FN vfloat in_row_order(vfloat x) {
  nfloat r;
  EACH_LANE r[l] = x.v[l % (LANES / 4) * 4 + l / (LANES / 4)];
  return r;
}
FN vrow load_rows(const float* p, int first, vint lane) {
  p += 4l * first;
  if (LANES < 16) return fetch_rows([&](int l) { return ((const quad*)p)[l]; });
  const vrow t = transposed({load(p, lane), load(p + LANES, lane), load(p + 2 * LANES, lane), load(p + 3 * LANES, lane)});
  return {in_row_order(t.x), in_row_order(t.y), in_row_order(t.z), in_row_order(t.w)};
}
FN vrow gather_rows(const float* p, vint index) {
  const Spilled<uint> bytes(index << 4);
  return fetch_rows([&](int l) { return *(const quad*)((const char*)p + bytes.at[l]); });
}
FN Two<vfloat> gather_twos(const float* p, vint index) {
  typedef double two_twos __attribute__((vector_size(16)));
  const Spilled<uint> i(index);
  const vrow r = fetch_rows([&](int l) { return (quad)two_twos{((const double*)p)[i.at[l]], 0.}; });
  return {r.x, r.y};
}

struct SpilledRows {
  Spilled<float> x, y, z, w;
  FN SpilledRows(vrow t) : x(t.x), y(t.y), z(t.z), w(t.w) {}
  FN quad operator[](int l) const { return ((const quad*)this)[l % 4 * (LANES / 4) + l / 4]; }
};
FN void scatter_rows(float* p, vint index, vrow r, vbool m) {
  const SpilledRows rows(transposed(r));
  const Spilled<uint> i(index);
  const int bits = ballot(m);
  EACH_LANE if (bits >> l & 1) ((quad*)p)[i.at[l]] = rows[l];
}
FN void add_rows(float* p, vint index, vrow r, vbool m) {
  const vfloat zero = 0.f;
  const SpilledRows rows(
      transposed({where(m, r.x, zero), where(m, r.y, zero), where(m, r.z, zero), where(m, r.w, zero)}));
  const Spilled<uint> bytes(index << 4);
  EACH_LANE *(quad*)((char*)p + bytes.at[l]) += rows[l];
}
FN void add_eight_lane_sums(float* p, int first, vint, vfloat* x, vfloat* y, vfloat* z) {
  UNROLL for (int i = 0; i < 8; i++) {
    const vrow t = transposed({x[i], y[i], z[i], 0.f});
    const Spilled<float> sum((t.x + t.y) + (t.z + t.w));
    quad total = {};
    UNROLL for (int k = 0; k < LANES / 4; k++) total += ((const quad*)sum.at)[k];
    ((quad*)p)[first + i] += total;
  }
}

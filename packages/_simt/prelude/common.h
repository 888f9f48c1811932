// The part of the kernel dialect that is the same on every back end. See docs/kernels.md.
#define KERNEL FN void
#define IN(T) const DEVICE T* RESTRICT
#define OUT(T) DEVICE T* RESTRICT
#define SUM(T) DEVICE T* RESTRICT
#define ATOMIC(T) DEVICE T* RESTRICT

namespace simt {

typedef int Item;
typedef int Span;
typedef int Group;
typedef int Team;
typedef SHARED float* Scratch;

FN int min(int a, int b) { return a < b ? a : b; }
FN int max(int a, int b) { return a > b ? a : b; }
FN float where(bool m, float a, float b) { return m ? a : b; }
FN int where(bool m, int a, int b) { return m ? a : b; }
FN float to_float(int x) { return float(x); }
FN int to_int(float x) { return int(x); }
FN int to_int(uint x) { return int(x); }
FN uint to_uint(int x) { return uint(x); }
FN float not_a_number() { return as_float(0x7fc00000); }
// NaN gives `low`, so an index made from the result is always in range.
template <class T, class U> FN T clamp(T x, U low, U high) { return min(max(x, T(low)), T(high)); }
FN int lowest_set_bit(int bits) { return popcount(to_int(~uint(bits) & (uint(bits) - 1u))); }
FN int floor_divide(int a, int n) { return (a < 0 ? a - n + 1 : a) / n; }

template <class T> FN Vec3<T> operator+(Vec3<T> a, Vec3<T> b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
template <class T> FN Vec3<T> operator-(Vec3<T> a, Vec3<T> b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
template <class T> FN Vec3<T> operator-(Vec3<T> a) { return {-a.x, -a.y, -a.z}; }
template <class T, class S> FN Vec3<T> operator*(Vec3<T> a, S s) { return {a.x * s, a.y * s, a.z * s}; }
template <class T> FN T dot(Vec3<T> a, Vec3<T> b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
template <class T> FN Vec3<T> cross(Vec3<T> a, Vec3<T> b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}
template <class M, class T> FN Vec3<T> where(M m, Vec3<T> a, Vec3<T> b) {
  return {where(m, a.x, b.x), where(m, a.y, b.y), where(m, a.z, b.z)};
}
template <class T> FN Vec3<T> xyz(Row<T> r) { return {r.x, r.y, r.z}; }
template <class T, class W> FN Row<T> with_w(Vec3<T> v, W w) { return {v.x, v.y, v.z, T(w)}; }
FN vvec3 in_all_lanes(vec3 v) { return {vfloat(v.x), vfloat(v.y), vfloat(v.z)}; }
FN vec3 load_vec3(const DEVICE float* p, int index) { return {p[3 * index], p[3 * index + 1], p[3 * index + 2]}; }

// A 3x3 matrix by rows, such as a box. `times(v, m)` is v @ m.
struct Matrix { vec3 a, b, c; };
FN Matrix load_matrix(const DEVICE float* p) { return {load_vec3(p, 0), load_vec3(p, 1), load_vec3(p, 2)}; }
FN float determinant(Matrix m) { return dot(m.a, cross(m.b, m.c)); }
FN Matrix inverse(Matrix m) {
  const float scale = 1.f / determinant(m);
  const vec3 p = cross(m.b, m.c) * scale, q = cross(m.c, m.a) * scale, r = cross(m.a, m.b) * scale;
  return {{p.x, q.x, r.x}, {p.y, q.y, r.y}, {p.z, q.z, r.z}};
}
template <class T> FN Vec3<T> times(Vec3<T> v, Matrix m) {
  return {v.x * m.a.x + v.y * m.b.x + v.z * m.c.x, v.x * m.a.y + v.y * m.b.y + v.z * m.c.y,
          v.x * m.a.z + v.y * m.b.z + v.z * m.c.z};
}
// x + n @ box, rounded once for each box vector.
template <class T> FN Vec3<T> shifted(Vec3<T> x, Vec3<T> n, Matrix box) {
  return {fma(n.x, T(box.a.x), fma(n.y, T(box.b.x), fma(n.z, T(box.c.x), x.x))),
          fma(n.x, T(box.a.y), fma(n.y, T(box.b.y), fma(n.z, T(box.c.y), x.y))),
          fma(n.x, T(box.a.z), fma(n.y, T(box.b.z), fma(n.z, T(box.c.z), x.z)))};
}

// Each lane's sum of symmetric matrices, such as a virial.
struct SymmetricSum { vfloat xx, yy, zz, yz, xz, xy; };
FN SymmetricSum symmetric_sum(vfloat start) { return {start, start, start, start, start, start}; }
// Adds scale v v^T. With a scale of zero, the square of v need not be finite.
FN void add_outer_product(LOCAL SymmetricSum& sum, vvec3 v, vfloat scale) {
  const vvec3 u = v * scale;
  sum.xx += u.x * v.x, sum.yy += u.y * v.y, sum.zz += u.z * v.z;
  sum.yz += u.y * v.z, sum.xz += u.x * v.z, sum.xy += u.x * v.y;
}
FN Matrix over_lanes(SymmetricSum sum) {
  const float yz = lane_sum(sum.yz), xz = lane_sum(sum.xz), xy = lane_sum(sum.xy);
  return {{lane_sum(sum.xx), xy, xz}, {xy, lane_sum(sum.yy), yz}, {xz, yz, lane_sum(sum.zz)}};
}

}  // namespace simt

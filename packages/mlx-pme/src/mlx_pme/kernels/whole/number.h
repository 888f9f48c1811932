// Numbers that, with DUAL, carry their change along a direction in positions, charges and boxes.
//
// The kernels of this folder give the gradient of the energy. Built with DUAL, the same source also gives
// the change of that gradient, which is the Hessian times the direction.
#include "../exponential.h"

#if DUAL
template <class T> struct Number { T v, d; };
#define BOTH(value, change) {value, change}
#define ANSWER(x) (x).d
#else
template <class T> struct Number { T v; };
#define BOTH(value, change) {value}
#define ANSWER(x) (x).v
#endif

typedef Number<float> num;
typedef Number<vfloat> vnum;
typedef Vec3<num> num3;
typedef Vec3<vnum> vnum3;

#define TWO_PI 6.2831853f

template <class T> FN Number<T> fixed(T x) { return BOTH(x, T(0.f)); }
template <class T> FN Number<T> operator-(Number<T> a) { return BOTH(-a.v, -a.d); }
template <class T, class S> FN Number<T> operator+(Number<T> a, Number<S> b) { return BOTH(a.v + b.v, a.d + b.d); }
template <class T, class S> FN Number<T> operator-(Number<T> a, Number<S> b) { return BOTH(a.v - b.v, a.d - b.d); }
template <class T, class S> FN Number<T> operator*(Number<T> a, Number<S> b) {
  return BOTH(a.v * b.v, a.d * b.v + a.v * b.d);
}
template <class T, class S> FN Number<T> operator+(Number<T> a, S b) { return BOTH(a.v + b, a.d); }
template <class T> FN Number<T> operator+(float a, Number<T> b) { return b + a; }
template <class T, class S> FN Number<T> operator*(Number<T> a, S b) { return BOTH(a.v * b, a.d * b); }
// A function of x, from its value and slope there.
template <class T> FN Number<T> chain(Number<T> x, T value, T slope) { return BOTH(value, slope * x.d); }
template <class T> FN Number<T> one_over(Number<T> x) {
  const T y = 1.f / x.v;
  return chain(x, y, -y * y);
}
template <class T> FN T decay(T x) { return power_of_two(x * -1.44269504f); }  // exp(-x)
FN vnum kept(vbool m, vnum x) { return BOTH(where(m, x.v, vfloat(0.f)), where(m, x.d, vfloat(0.f))); }
FN vnum to_lanes(num x) { return BOTH(vfloat(x.v), vfloat(x.d)); }
FN vnum3 to_lanes(num3 p) { return {to_lanes(p.x), to_lanes(p.y), to_lanes(p.z)}; }
FN num of_lane(vnum x, int k) { return BOTH(from_lane(x.v, k), from_lane(x.d, k)); }
FN num summed(vnum x) { return BOTH(lane_sum(x.v), lane_sum(x.d)); }
template <class T> FN Vec3<T> values(Vec3<Number<T>> p) { return {p.x.v, p.y.v, p.z.v}; }

// An array of rows of numbers has all its values, and `changes` rows further on, all their changes.
#define ROW_OF(a, b) {BOTH(a.x, b.x), BOTH(a.y, b.y), BOTH(a.z, b.z), BOTH(a.w, b.w)}
FN Row<num> load_numbers(const DEVICE float* p, int index, int changes) {
  const row a = load_row(p, index), b = load_row(p, index + DUAL * changes);
  return ROW_OF(a, b);
}
FN Row<vnum> gather_numbers(const DEVICE float* p, vint index, int changes) {
  vrow a = gather_rows(p, index), b = a;
  if (DUAL) b = gather_rows(p, index + changes);
  return ROW_OF(a, b);
}
template <class T> FN Row<T> values(Row<Number<T>> r) { return {r.x.v, r.y.v, r.z.v, r.w.v}; }
template <class T> FN Row<T> answers(Row<Number<T>> r) {
  return {ANSWER(r.x), ANSWER(r.y), ANSWER(r.z), ANSWER(r.w)};
}
FN void store_numbers(DEVICE float* p, int index, int changes, Row<num> r) {
  store_row(p, index, values(r));
  if (DUAL) store_row(p, index + changes, answers(r));
}
FN void scatter_numbers(DEVICE float* p, vint index, int changes, Row<vnum> r, vbool m) {
  scatter_rows(p, index, values(r), m);
  if (DUAL) scatter_rows(p, index + changes, answers(r), m);
}
FN void add_numbers(DEVICE float* p, vint index, int changes, Row<vnum> r, vbool m) {
  add_rows(p, index, values(r), m);
  if (DUAL) add_rows(p, index + changes, answers(r), m);
}

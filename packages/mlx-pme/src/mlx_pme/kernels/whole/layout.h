// The arrays that the kernels of this folder pass on. A slot is an atom's place in the order of `place.h`.
//
// Atoms: a row for each of position in the box and charge, then a row for each of fractional position.
// A term: a row for each slot of the energy's gradient and the potential, then two more such sets of rows
// whose sum over a structure is its derivative by strain: xx, yy, zz and then yz, xz, xy.
#include "number.h"

FN Row<num> load_atom(const DEVICE float* rows, int k, int atoms) { return load_numbers(rows, k, 2 * atoms); }
FN Row<num> load_fraction(const DEVICE float* rows, int k, int atoms) { return load_atom(rows, atoms + k, atoms); }
FN Row<vnum> gather_atoms(const DEVICE float* rows, vint k, int atoms) { return gather_numbers(rows, k, 2 * atoms); }
FN Row<vnum> gather_fractions(const DEVICE float* rows, vint k, int atoms) {
  return gather_atoms(rows, k + atoms, atoms);
}

template <class N> struct Strain { Vec3<N> diagonal, off; };
template <class N> struct Term { Vec3<N> gradient; N potential; Strain<N> strain; };

template <class N> FN Vec3<N> thrice(N x) { return {x, x, x}; }
template <class N> FN Term<N> term_of(N x) { return {thrice(x), x, {thrice(x), thrice(x)}}; }
// The strain plus u v^T, for parallel u and v.
template <class N> FN Strain<N> plus_outer(Strain<N> s, Vec3<N> u, Vec3<N> v) {
  const Vec3<N> diagonal = {u.x * v.x, u.y * v.y, u.z * v.z}, off = {u.y * v.z, u.x * v.z, u.x * v.y};
  return {s.diagonal + diagonal, s.off + off};
}
FN void store_term(DEVICE float* term, int slot, int atoms, Term<num> t) {
  store_numbers(term, slot, 3 * atoms, with_w(t.gradient, t.potential));
  store_numbers(term, atoms + slot, 3 * atoms, with_w(t.strain.diagonal, fixed(0.f)));
  store_numbers(term, 2 * atoms + slot, 3 * atoms, with_w(t.strain.off, fixed(0.f)));
}

// A box of zeros is open space, for which the unit cube stands in.
struct Cell { Vec3<num3> box, reciprocal; num per_volume; bool open; };

FN num3 load_vector(const DEVICE float* p, const DEVICE float* changes, int index) {
  const vec3 a = load_vec3(p, index), b = load_vec3(changes, index);
  return {BOTH(a.x, b.x), BOTH(a.y, b.y), BOTH(a.z, b.z)};
}
FN Cell load_cell(const DEVICE float* boxes, const DEVICE float* changes, int structure) {
  num3 a = load_vector(boxes, changes, 3 * structure), b = load_vector(boxes, changes, 3 * structure + 1),
       c = load_vector(boxes, changes, 3 * structure + 2);
  const bool open = dot(a, a).v + dot(b, b).v + dot(c, c).v == 0.f;
  const num zero = fixed(0.f), one = fixed(1.f);
  if (open) a = {one, zero, zero}, b = {zero, one, zero}, c = {zero, zero, one};
  const num scale = one_over(dot(a, cross(b, c)));
  const Vec3<num3> reciprocal = {cross(b, c) * scale, cross(c, a) * scale, cross(a, b) * scale};
  return {{a, b, c}, reciprocal, scale * (scale.v < 0.f ? -1.f : 1.f), open};
}
// v @ m
template <class S> FN num3 combined(Vec3<S> v, Vec3<num3> m) { return m.x * v.x + m.y * v.y + m.z * v.z; }
FN float norm(num3 v) { return sqrt(dot(v, v).v); }
FN vec3 norms(Vec3<num3> m) { return {norm(m.x), norm(m.y), norm(m.z)}; }

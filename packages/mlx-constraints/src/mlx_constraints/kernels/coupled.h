// SHAKE and RATTLE for any graph. The matrix is factored once, at the reference, and each pass
// solves it for the errors that remain. A pass gains about a digit for positions. Velocities are
// linear, and usually need one.
#include "linear.h"
#include "pieces.h"

#define MAX_PASSES 60
// Positions aim at this part of the tolerance, which leaves room for the caller's rounding.
#define AIM 0.25f

// Finds the bonds and the matrix.
FN void assemble(const LOCAL Worker& w, const LOCAL Problem& p, const LOCAL Bin& bin, int edge_count) {
  EACH_SPAN(at, w, bin.begin, bin.end) {
    const vbool real = at + w.lane < bin.end;
    const vrow edge = load_rows(bin.edges, at, w.lane);
    const vvec3 b = separation(p, to_int(edge.x), to_int(edge.y));
    scatter_rows(bin.bonds, at + w.lane, with_w(b, 1.f / sqrt(edge.w * dot(b, b))), real);
    store(bin.values + at, w.lane, vfloat(1.f), real);
  }
  memory_barrier();
  const int end = bin.starts[FIRST_ENTRY + BIN_WORDS];
  EACH_SPAN(at, w, bin.starts[FIRST_ENTRY], end) {
    const vrow entry = load_rows(bin.entries, at, w.lane);
    const vrow a = gather_rows(bin.bonds, to_int(entry.x)), b = gather_rows(bin.bonds, to_int(entry.y));
    store(bin.values + edge_count + at, w.lane, entry.z * a.w * b.w * dot(xyz(a), xyz(b)), at + w.lane < end);
  }
  memory_barrier();
}

// The root mean square of `vectors` at the ends of the bonds.
FN float speed_in(const LOCAL Worker& w, const LOCAL Problem& p, const LOCAL Bin& bin) {
  vfloat squares = 0.f;
  EACH_SPAN(at, w, bin.begin, bin.end) {
    const vrow edge = load_rows(bin.edges, at, w.lane);
    const vvec3 u = xyz(gather_rows(p.vectors, to_int(edge.x))), v = xyz(gather_rows(p.vectors, to_int(edge.y)));
    const vfloat square = dot(u, u) + dot(v, v);
    squares += where((at + w.lane < bin.end) & (square < HUGE_FLOAT), square, vfloat(0.f));
  }
  return sqrt(team_sum(w, squares) / to_float(bin.end - bin.begin));
}

// For a span of edges: x is the change wanted, and y the error as a multiple of what is allowed.
FN Two<vfloat> errors(const LOCAL Worker& w, const LOCAL Problem& p, const LOCAL Bin& bin, int at, const DEVICE float* vectors, float speed) {
  const vrow edge = load_rows(bin.edges, at, w.lane), bond = load_rows(bin.bonds, at, w.lane);
  const vvec3 b = xyz(bond), e = across(vectors, edge), s = b + e;
  vfloat wanted = -dot(b, e), error;
  if (p.velocities) {
    error = abs(wanted) * rsqrt(edge.z) / max(max(p.tolerance, 1e-5f) * speed, 1e-30f);
  } else {
    const vfloat lacking = fma(-b.x, b.x, fma(-b.y, b.y, fma(-b.z, b.z, edge.z))) - dot(e, b + s);
    // This is |b| (length - |s|), which never overshoots, however wrong the reference is.
    wanted = lacking * sqrt(dot(b, b)) / (sqrt(edge.z) + sqrt(dot(s, s)));
    error = where(dot(b, s) > 0.f, abs(lacking) / (2.f * p.tolerance * edge.z), vfloat(HUGE_FLOAT));
  }
  return {wanted * bond.w, where(at + w.lane < bin.end, min(error, vfloat(HUGE_FLOAT)), vfloat(0.f))};
}

// A failure spreads through its component. Of the bonds that failed, this names the one that
// was worst at the start, by the end that moves more.
FN vfloat blame(const LOCAL Worker& w, const LOCAL Problem& p, const LOCAL Bin& bin, float speed) {
  vfloat worst = 0.f, culprit = 0.f;
  EACH_SPAN(at, w, bin.begin, bin.end) {
    const vrow edge = load_rows(bin.edges, at, w.lane);
    const vfloat before = errors(w, p, bin, at, p.vectors, speed).y;
    const vbool worse = (errors(w, p, bin, at, p.result, speed).y > 1.f) & (before >= worst);
    const vvec3 u = xyz(gather_rows(p.vectors, to_int(edge.x))), v = xyz(gather_rows(p.vectors, to_int(edge.y)));
    const vbool head = min(dot(v, v), vfloat(HUGE_FLOAT)) > min(dot(u, u), vfloat(HUGE_FLOAT));
    worst = where(worse, before, worst);
    culprit = where(worse, 1.f + where(head, edge.y, edge.x), culprit);
  }
  const float worst_of_all = team_max(w, worst);
  return where(worst == worst_of_all, culprit, vfloat(0.f));
}

// For a bin that is factored. Returns zero, or in some lanes 1 + an atom that failed.
template <class P> FN vfloat solve_bin(const LOCAL Worker& w, const LOCAL Problem& p, const LOCAL Bin& bin, P y) {
  const float speed = p.velocities ? speed_in(w, p, bin) : 0.f;
  for (int pass = 0;; pass++) {
    const DEVICE float* vectors = pass == 0 ? p.vectors : p.result;
    if (pass == 0 && bin.has_pieces) {
      take_estimates(w, bin, y);
    } else {
      vfloat largest = 0.f;
      EACH_SPAN(at, w, bin.begin, bin.end) {
        const Two<vfloat> found = errors(w, p, bin, at, vectors, speed);
        store(y + (at - bin.begin), w.lane, found.x, at + w.lane < bin.end);
        largest = max(largest, found.y);
      }
      const float error = team_max(w, largest);
      if (pass > 0 && error <= (p.velocities || pass == MAX_PASSES ? 1.f : AIM)) return 0.f;
      if (pass == MAX_PASSES) break;
      if (bin.starts[INCOMPLETE] != 0) conjugate_gradients(w, bin, y);
      else run_stages<SWEEPS>(w, bin, y);
    }
    if (bin.is_piece) add_to_estimates(w, bin, y);
    push(w, bin, y, vectors, true, p.result);
  }
  if (bin.is_piece) clear_estimates(w, bin);
  return blame(w, p, bin, speed);
}

// Solves the linear equations of a bin, which is one team's share of the coupled components.
//
// The unknowns are impulses along the reference bonds, scaled so that the matrix has a unit
// diagonal. It is factored as L D L^T, in stages that _elimination.py plans. The vector y enters
// with the change wanted in each bond, and leaves with each impulse times its pivot.

// A smaller pivot is rounding: its constraint follows from the others, and gets no impulse.
#define MIN_PIVOT 4e-6f
// A GPU waits for every load, so it asks for this many terms at once. Most sums have no more.
#define BATCH (ON_HOST ? 1 : 4)
// Conjugate gradients stop at this ratio of squared residuals. The outer iteration gains no more.
#define GRADIENT_GAIN 1e-4f
#define MAX_GRADIENT_STEPS 200
// Added to the diagonal there, or redundant constraints would draw huge opposed impulses.
#define DAMPING 1e-4f

// A row of the table `bins`. Each range ends where that of the next row begins.
enum { FIRST_EDGE, FIRST_ENTRY, FIRST_SWEEP, FIRST_FACTOR, FIRST_PUSH, INCOMPLETE, BIN_WORDS };

struct Bin {
  const DEVICE int* starts;
  int begin, end;  // its edges. y[0] belongs to the first
  // The plan, as in _plan.py.
  const DEVICE float* edges;
  const DEVICE float* entries;
  const DEVICE int* stages;
  const DEVICE int* blocks;
  const DEVICE int* targets;
  const DEVICE int* terms;
  // What follows from the reference alone, for all bins.
  DEVICE float* bonds;      // (K, 4): the reference bond and its scale
  DEVICE float* values;     // K pivots, inverted once final, then the entries below the diagonal
  DEVICE float* ratios;     // for each term of the sweeps, its entry over its pivot
  DEVICE float* moves;      // a row for each term of the pushes: how far y of one moves its atom
  int first_push_line;
  // Working arrays.
  DEVICE float* gradients;  // (K, 4): residual, direction, its image, solution
  DEVICE float* trial;      // (N, 4): how the direction moves each atom
  // For pieces.h.
  bool is_piece, has_pieces;
  DEVICE float* estimates;       // the impulse of each edge of the pieces
  const DEVICE int* in_pieces;   // (K,): the place of each edge among those
};

FN vfloat over_pivot(vfloat x, vfloat pivot) { return where(pivot > MIN_PIVOT, x / pivot, vfloat(0.f)); }

// Each stage does x[target] -= sum of x[source] * entry / pivot. That is elimination if x is the
// matrix, and substitution if x is y.
enum { FACTOR, SWEEPS };

// Some lines of terms for a span of sums. Past the last term of a sum the source is -1. Lines from `end` on
// are another span's: they are loaded all the same, which spares a branch, and no source of theirs counts.
struct Batch {
  vint source[BATCH], entry[BATCH], pivot[BATCH];
  vfloat ratio[BATCH];
};
struct Sums { vint target; int line, end; Batch batch; };

template <int JOB> FN Batch batch_at(const LOCAL Worker& w, const LOCAL Bin& bin, int at, int line) {
  const int within = at & (32 - LANES);
  const DEVICE int* term = bin.terms + (96 * line + within);
  const DEVICE float* ratio = bin.ratios + (32 * line + within);
  Batch batch = {};
  UNROLL for (int k = 0; k < BATCH; k++) {
    batch.source[k] = load(term + 96 * k, w.lane);
    if (JOB == SWEEPS) batch.ratio[k] = load(ratio + 32 * k, w.lane);
    else batch.entry[k] = load(term + 96 * k + 32, w.lane), batch.pivot[k] = load(term + 96 * k + 64, w.lane);
  }
  return batch;
}

template <int JOB> FN Sums sums_at(const LOCAL Worker& w, const LOCAL Bin& bin, int at) {
  const int line = bin.blocks[at >> 5];
  return {load(bin.targets + at, w.lane), line, bin.blocks[(at >> 5) + 1], batch_at<JOB>(w, bin, at, line)};
}

// Most stages have work for a few members. They take the spans in turn, across stages, so that each
// has loaded its next span long before the stage of that begins.
template <int JOB, class P> FN void run_stages(const LOCAL Worker& w, const LOCAL Bin& bin, P x) {
  const int range = JOB == FACTOR ? FIRST_FACTOR : FIRST_SWEEP, base = JOB == FACTOR ? 0 : bin.begin;
  const int first = bin.starts[range], last = bin.starts[range + BIN_WORDS], end = bin.stages[last];
  int at = bin.stages[first] + w.member * LANES;
  Sums sums = {};
  if (at < end) sums = sums_at<JOB>(w, bin, at);
  for (int stage = first; stage < last; stage++) {
    while (at < bin.stages[stage + 1]) {
      const vint place = max(sums.target, vint(base));
      vfloat sum = gather(x, place - base);
      for (;;) {
        const Batch b = sums.batch;
        UNROLL for (int k = 0; k < BATCH; k++) {
          const vbool real = b.source[k] >= (sums.line + k < sums.end ? 0 : 0x7fffffff);
          vfloat ratio = b.ratio[k];
          if (JOB == FACTOR) ratio = over_pivot(gather(x, where(real, b.entry[k], place)), gather(x, where(real, b.pivot[k], place)));
          sum = where(real, sum - ratio * gather(x, where(real, b.source[k], place) - base), sum);
        }
        if ((sums.line += BATCH) >= sums.end) break;
        sums.batch = batch_at<JOB>(w, bin, at, sums.line);
      }
      scatter(x, place - base, sum, sums.target >= 0);
      if ((at += MEMBERS * LANES) < end) sums = sums_at<JOB>(w, bin, at);
    }
    memory_barrier();
  }
}

FN void factor(const LOCAL Worker& w, const LOCAL Bin& bin) {
  run_stages<FACTOR>(w, bin, bin.values);
  EACH_SPAN(at, w, bin.begin, bin.end)
    store(bin.values + at, w.lane, over_pivot(vfloat(1.f), load(bin.values + at, w.lane)), at + w.lane < bin.end);
  memory_barrier();

  // Each pass would otherwise gather these anew, and gathers are what a team has least of.
  EACH_SPAN(at, w, bin.stages[bin.starts[FIRST_SWEEP]], bin.stages[bin.starts[FIRST_SWEEP + BIN_WORDS]])
    for (int line = bin.blocks[at / 32]; line < bin.blocks[at / 32 + 1]; line++) {
      const DEVICE int* term = bin.terms + 96 * line + at % 32;
      const vfloat ratio = gather(bin.values, load(term + 32, w.lane)) * gather(bin.values, load(term + 64, w.lane));
      store(bin.ratios + 32 * line + at % 32, w.lane, where(load(term, w.lane) >= 0, ratio, vfloat(0.f)));
    }
  EACH_SPAN(at, w, bin.stages[bin.starts[FIRST_PUSH]], bin.stages[bin.starts[FIRST_PUSH] + 1])
    for (int line = bin.blocks[at / 32]; line < bin.blocks[at / 32 + 1]; line++) {
      const DEVICE int* term = bin.terms + 96 * line + at % 32;
      const vint edge = max(load(term, w.lane), vint(bin.begin));
      const vrow bond = gather_rows(bin.bonds, edge);
      const vvec3 move = xyz(bond) * (bond.w * gather(bin.values, edge) * as_float(load(term + 32, w.lane)));
      scatter_rows(bin.moves, 32 * (line - bin.first_push_line) + at % 32 + w.lane, with_w(move, 0.f), w.lane >= 0);
    }
  memory_barrier();
}

// Each atom collects the impulses of its bonds. `to` gets their effect, with `from` added if asked.
template <class P>
FN void push(const LOCAL Worker& w, const LOCAL Bin& bin, P y, const DEVICE float* from, bool add_from, DEVICE float* to) {
  const int stage = bin.starts[FIRST_PUSH], rows_end = bin.stages[stage + 1];
  EACH_SPAN(at, w, bin.stages[stage], rows_end) {
    const vint atom = load(bin.targets + at, w.lane);
    const vrow old = gather_rows(from, max(atom, vint(0)));
    const int end = bin.blocks[at / 32 + 1];
    vvec3 sum = {0.f, 0.f, 0.f};
    for (int line = bin.blocks[at / 32]; line < end; line++) {
      const vint source = load(bin.terms + 96 * line + at % 32, w.lane);
      const vvec3 move = xyz(load_rows(bin.moves, 32 * (line - bin.first_push_line) + at % 32, w.lane));
      sum = where(source >= 0, sum + move * gather(y, max(source - bin.begin, vint(0))), sum);
    }
    if (add_from) sum = xyz(old) + sum;
    scatter_rows(to, atom, with_w(sum, old.w), atom >= 0);
  }
  memory_barrier();
}

FN vvec3 across(const DEVICE float* vectors, vrow edge) {
  return xyz(gather_rows(vectors, to_int(edge.y))) - xyz(gather_rows(vectors, to_int(edge.x)));
}

// Conjugate gradients (Hestenes and Stiefel, J. Res. NBS 49, 409, 1952), for a network too dense
// to factor in full. The incomplete factor is the preconditioner.
template <class P> FN void conjugate_gradients(const LOCAL Worker& w, const LOCAL Bin& bin, P y) {
  const vfloat zero = 0.f;
  EACH_SPAN(at, w, bin.begin, bin.end)
    scatter_rows(bin.gradients, at + w.lane, vrow{load(y + (at - bin.begin), w.lane), zero, zero, zero}, at + w.lane < bin.end);
  memory_barrier();
  float start = 0.f, previous = 1.f;
  for (int step = 0; step < MAX_GRADIENT_STEPS; step++) {
    run_stages<SWEEPS>(w, bin, y);
    vfloat sum = 0.f;
    EACH_SPAN(at, w, bin.begin, bin.end) {
      const vfloat z = load(y + (at - bin.begin), w.lane) * load(bin.values + at, w.lane);
      sum += where(at + w.lane < bin.end, z * load_rows(bin.gradients, at, w.lane).x, zero);
    }
    const float norm = team_sum(w, sum);
    if (step == 0) start = norm;
    if (!(norm > GRADIENT_GAIN * start)) break;
    EACH_SPAN(at, w, bin.begin, bin.end) {
      const vfloat direction = load(y + (at - bin.begin), w.lane) + norm / previous * load_rows(bin.gradients, at, w.lane).y;
      store(y + (at - bin.begin), w.lane, direction, at + w.lane < bin.end);
    }
    memory_barrier();
    push(w, bin, y, bin.trial, false, bin.trial);
    sum = 0.f;
    EACH_SPAN(at, w, bin.begin, bin.end) {
      const vrow bond = load_rows(bin.bonds, at, w.lane);
      vrow g = load_rows(bin.gradients, at, w.lane);
      g.y = load(y + (at - bin.begin), w.lane);
      const vfloat impulse = g.y * load(bin.values + at, w.lane);
      g.z = bond.w * dot(xyz(bond), across(bin.trial, load_rows(bin.edges, at, w.lane))) + DAMPING * impulse;
      sum += where(at + w.lane < bin.end, g.z * impulse, zero);
      scatter_rows(bin.gradients, at + w.lane, g, at + w.lane < bin.end);
    }
    const float stride = norm / team_sum(w, sum);
    EACH_SPAN(at, w, bin.begin, bin.end) {
      vrow g = load_rows(bin.gradients, at, w.lane);
      g.x -= stride * g.z, g.w += stride * g.y;
      scatter_rows(bin.gradients, at + w.lane, g, at + w.lane < bin.end);
      store(y + (at - bin.begin), w.lane, g.x, at + w.lane < bin.end);
    }
    memory_barrier();
    previous = norm;
  }
  EACH_SPAN(at, w, bin.begin, bin.end)
    store(y + (at - bin.begin), w.lane, load_rows(bin.gradients, at, w.lane).w, at + w.lane < bin.end);
  memory_barrier();
}

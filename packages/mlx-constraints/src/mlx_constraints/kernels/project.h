// One projection, of displacements or of velocities, in one launch. Each of the first teams owns
// a bin of coupled components, and each of the others `chunk` clusters, one to a lane.
// A launch that only FACTORS leaves that in `work`, which later ones take as `factors` to SOLVE with.
// A launch that ESTIMATES has only pieces, whose `work` a launch FROM_ESTIMATES takes as `estimates`.
// Every atom has one owner, which writes its row of the result. Each team writes one status.
#include "fragment.h"
#include "team.h"
#include "problem.h"
#if WITH_BINS
#include "coupled.h"
#endif

// A GPU needs these loops unrolled to keep a cluster in registers. A CPU would only compile longer.
#if ON_HOST
#define EACH_ATOM(k, n) for (int k = 0; k < n; k++)
#else
#define EACH_ATOM(k, n) UNROLL for (int k = 0; k < 5; k++) if (k < n)
#endif

enum { FACTORS = 1, SOLVES = 2, ESTIMATES = 4, FROM_ESTIMATES = 8 };  // the bits of a launch's `jobs`

template <int KIND>
FN vbool constrain(const LOCAL Problem& p, Cluster<KIND> c, const LOCAL vvec3* r, LOCAL vvec3* x, vbool real) {
  if (p.velocities) return constrain_velocities(c, r, x, real, p.tolerance);
  return constrain_displacements(c, r, x, real, p.tolerance);
}

// Returns zero, or 1 + the first atom of a cluster that failed.
FN vfloat solve_clusters(const LOCAL Problem& p, int kind, const DEVICE int* atoms, const DEVICE float* parameters, int clusters, int first, vint lane) {
  const int size = kind == 0 ? 3 : kind;
  const vint leader = load(atoms + first, lane);
  const vbool real = leader >= 0;
  vint atom[5];
  vvec3 r[5], x[5];
  vfloat fourth[5];
  EACH_ATOM(k, size) {
    atom[k] = max(load(atoms + k * clusters + first, lane), vint(0));
    const vrow given = gather_rows(p.vectors, atom[k]);
    x[k] = xyz(given), fourth[k] = given.w;
    if (k == 0) r[k] = vvec3{0.f, 0.f, 0.f};
    else r[k] = separation(p, atom[0], atom[k]);
  }
  vbool met = real;
#define SOLVE(KIND) \
  if (kind == KIND) met = constrain(p, load_cluster<KIND>(parameters, clusters, first, lane), r, x, real);
  SOLVE(0) SOLVE(1) SOLVE(2) SOLVE(3) SOLVE(4) SOLVE(5)
  EACH_ATOM(k, size) scatter_rows(p.result, atom[k], with_w(x[k], fourth[k]), real);
  return where(met, vfloat(0.f), to_float(leader + 1));
}

KERNEL project(Team team, int member, vint lane, Scratch scratch,
               IN(float) reference, IN(float) correction, IN(float) box, IN(float) vectors, IN(float) factors,
               IN(int) kinds, IN(int) atoms, IN(float) parameters,
               IN(int) bins, IN(float) edges, IN(float) entries, IN(int) stages, IN(int) blocks, IN(int) targets, IN(int) terms,
               IN(float) estimates, IN(int) originals, IN(int) in_pieces,
               OUT(float) result, OUT(int) status, OUT(float) work,
               int jobs, int periodic, int velocities, float tolerance, int clusters, int chunk, int bin_count, int edge_count,
               int values_at, int ratios_at, int moves_at, int first_push_line, int spill_at, int gradients_at, int trial_at,
               int room, float longest, int longest_atom) {
  const Worker w = {member, lane, scratch};
  Problem p = {reference, correction, box, vectors, result, periodic != 0, velocities != 0, tolerance};
  vfloat failed = 0.f;
  if (team < bin_count) {
#if WITH_BINS
    share(work), share(result);
    const DEVICE int* starts = bins + BIN_WORDS * team;
    DEVICE float* own = jobs & FACTORS ? work : (DEVICE float*)factors;  // which are then only read
    const bool is_piece = (jobs & ESTIMATES) != 0;
    const Bin bin = {starts, starts[FIRST_EDGE], starts[FIRST_EDGE + BIN_WORDS], edges, entries, stages, blocks, targets, terms,
                     own, own + values_at, own + ratios_at, own + moves_at, first_push_line,
                     work + gradients_at, work + trial_at,
                     is_piece, (jobs & FROM_ESTIMATES) != 0 && in_pieces[starts[FIRST_EDGE]] >= 0,
                     is_piece ? work : (DEVICE float*)estimates, in_pieces};
    if (jobs & FACTORS) assemble(w, p, bin, edge_count), factor(w, bin);
    if (!(jobs & SOLVES)) return;
    if (is_piece) clear_estimates(w, bin), copy_vectors(w, p, bin, originals), p.vectors = result;
    if (ON_HOST || PARTIALS + bin.end - bin.begin + LANES > room) failed = solve_bin(w, p, bin, work + spill_at + bin.begin);
    else failed = solve_bin(w, p, bin, scratch + PARTIALS);
#endif
  } else {
    const int begin = (team - bin_count) * chunk;
    EACH_SPAN(first, w, begin, min(begin + chunk, clusters))
      failed = max(failed, solve_clusters(p, kinds[first], atoms, parameters, clusters, first, lane));
  }
  if (p.periodic && !has_room_for(load_matrix(box), longest)) failed = max(failed, vfloat(to_float(longest_atom + 1)));
  const int worst = to_int(team_max(w, failed));
  if (member == 0) store(status + team, lane, vint(worst), lane == 0);
}

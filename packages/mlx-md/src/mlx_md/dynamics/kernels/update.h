// A run of an integrator's parts, from one force evaluation to the next. One lane owns one cluster of
// constrained atoms, and keeps it in registers throughout. Spans past the clusters pad `rows`.
//
// "program" is a line for each part, written with the macros below, and "inputs" and ARGUMENTS name
// the arrays that it reads. A position is positions.xyz + corrections.xyz, and positions.w is the
// charge. velocities.w turns for good from 0 to 1 + an atom whose constraint or position has failed.
//
// MOVES: write the positions. PACKS: also write them in the schedule's order. OPENS: write the drift
// that is not yet constrained to `new_rows` instead, for a solver outside. TICKS: the step ends here.
#include "constraints"
#include "schedule"
#include "noise.h"

#define EACH_ATOM UNROLL for (int k = 0; k < N; k++)
#define BY_ATOM(array) xyz(gather_rows(array, atom[k]))
#define BY_SLOT(array) xyz(gather_rows(array, place_slot(place[k])))
#define IF_GIVEN(n) (n < further ? BY_ATOM(further##n) : in_all_lanes(vec3{0.f, 0.f, 0.f}))
#define FURTHER (IF_GIVEN(0) + IF_GIVEN(1) + IF_GIVEN(2))
#define VECTOR(array) where(cluster.inverse_mass[k] > 0.f, \
    vvec3{gather(array, 3 * atom[k]), gather(array + 1, 3 * atom[k]), gather(array + 2, 3 * atom[k])}, zero)

#define KICK(fraction, force) EACH_ATOM v[k] = v[k] + (force) * (cluster.inverse_mass[k] * (fraction * timestep));
#define DRIFT(fraction) EACH_ATOM d[k] = d[k] + v[k] * (fraction * timestep);
#define THERMALIZE(fraction, purpose) {                                                                     \
  const float kept = exp(-friction * (fraction * timestep)), variance = kt * (1.f - kept) * (1.f + kept);   \
  EACH_ATOM v[k] = v[k] * kept + gaussian(clock, purpose, atom[k]) * sqrt(cluster.inverse_mass[k] * variance); }
#define CONSTRAIN_VELOCITIES() met = met & constrain_velocities(cluster, r, v, real, tolerance);
// `rate` is one over the steps drifted, or zero to leave the velocities alone.
#define CONSTRAIN_POSITIONS(rate) {                                          \
  vvec3 solved[N];                                                           \
  EACH_ATOM solved[k] = d[k];                                                \
  met = met & constrain_displacements(cluster, r, solved, real, tolerance);  \
  MOVE(rate, d[k], solved[k]) }
#define MOVE(rate, drifted, solved) {                                        \
  EACH_ATOM {                                                                \
    const vvec3 step = solved;                                               \
    v[k] = v[k] + (step - drifted) * (rate / timestep);                      \
    const vvec3 small = low[k] + step, sum = x[k] + small;                   \
    low[k] = small - (sum - x[k]), x[k] = sum, d[k] = zero;                  \
  }                                                                          \
  FROM_FIRST_ATOM() }
#define SET_VELOCITIES(velocity) EACH_ATOM v[k] = velocity;
#define PLACE(displacement) {                                                \
  EACH_ATOM d[k] = displacement, met = met & (dot(d[k], d[k]) < 1e16f);      \
  MOVE(0.f, d[k], d[k]) }
#define NOTE(status, size) \
  if (first == 0) for (int s = 0; s < size; s++) fault[0] = max(fault[0], vfloat(to_float(status[s])));
#define FROM_FIRST_ATOM() EACH_ATOM r[k] = (x[k] - x[0]) + (low[k] - low[0]);

// g++ takes twice as long to compile all kinds of cluster as one function.
#if ON_HOST
#define FN_OF_A_KIND static __attribute__((noinline))
#else
#define FN_OF_A_KIND FN
#endif

template <int KIND> FN_OF_A_KIND void update_span(
#include "inputs"
    Span first, vint lane, const DEVICE float* positions, const DEVICE float* corrections,
    const DEVICE float* velocities, const DEVICE int* clock, const DEVICE float* settings, const DEVICE float* box,
    const DEVICE float* places, const DEVICE int* atoms, const DEVICE float* parameters,
    DEVICE float* new_positions, DEVICE float* new_corrections, DEVICE float* new_velocities, DEVICE float* new_rows,
    int clusters, int further, float tolerance) {
  const int N = Cluster<KIND>::ATOMS;
  const float timestep = settings[TIMESTEP], friction = settings[FRICTION], kt = present_kt(settings, clock);
  const Cluster<KIND> cluster = load_cluster<KIND>(parameters, clusters, first, lane);
  const vbool real = load(atoms + first, lane) >= 0;
  const vvec3 zero = {0.f, 0.f, 0.f};

  vint atom[N];
  vvec3 x[N], low[N], v[N], r[N], d[N];
  vrow place[N];
  vfloat charge[N], fault[N];
  vbool met = real;
  EACH_ATOM {
    atom[k] = max(load(atoms + k * clusters + first, lane), vint(0));
    const vrow position = gather_rows(positions, atom[k]), velocity = gather_rows(velocities, atom[k]);
    x[k] = xyz(position), charge[k] = position.w, low[k] = BY_ATOM(corrections), v[k] = xyz(velocity), d[k] = zero;
    place[k] = gather_rows(places, atom[k]);
    fault[k] = velocity.w;
  }
  FROM_FIRST_ATOM()

#include "program"

  EACH_ATOM {
    scatter_rows(new_velocities, atom[k], with_w(v[k], where(met, fault[k], to_float(atom[k] + 1))), real);
    if (MOVES) {
      scatter_rows(new_positions, atom[k], with_w(x[k], charge[k]), real);
      scatter_rows(new_corrections, atom[k], with_w(low[k], 0.f), real);
    }
    if (PACKS) {
      const vvec3 packed = packed_position(x[k], low[k], place[k], load_matrix(box));
      scatter_rows(new_rows, place_slot(place[k]), with_w(packed, charge[k]), real);
    }
    if (OPENS) scatter_rows(new_rows, atom[k], with_w(d[k], 0.f), real);
  }
}

#define UPDATE(KIND)                                                                                          \
  if (KIND <= LARGEST && KIND >= SMALLEST && kind == KIND)                                                    \
    update_span<(KIND <= LARGEST && KIND >= SMALLEST ? KIND : 1)>(ARGUMENTS first, lane, positions,           \
        corrections, velocities, clock, settings, box, places, atoms, parameters, new_positions,              \
        new_corrections, new_velocities, new_rows, clusters, further, tolerance);

KERNEL update(Span first, vint lane,
#include "inputs"
              IN(float) positions, IN(float) corrections, IN(float) velocities, IN(int) clock, IN(float) settings,
              IN(float) box, IN(float) places, IN(int) kinds, IN(int) atoms, IN(float) parameters,
#include "outputs"
              int clusters, int count, int slots, int further, float tolerance) {
#include "unused"
  if (PACKS && first >= clusters) {
    const vint pad = count + (first - clusters) + lane;
    const vint slot = place_slot(gather_rows(places, min(pad, vint(slots - 1))));
    scatter_rows(new_rows, slot, padding_row(), pad < slots);
    return;
  }
  const int kind = kinds[first];
  UPDATE(0) UPDATE(1) UPDATE(2) UPDATE(3) UPDATE(4) UPDATE(5)

  if (TICKS && first == 0) {  // every lane writes the same
    const uint step = uint(clock[STEP_LOW]) + 1u;
    for (int k = SEED_LOW; k < 8; k++) new_clock[k] = k == RAMP_STEPS ? max(clock[k] - 1, 0) : clock[k];
    new_clock[STEP_LOW] = to_int(step), new_clock[STEP_HIGH] = clock[STEP_HIGH] + (step == 0u ? 1 : 0);
  }
}

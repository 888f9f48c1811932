// A general pair function between a block of left atoms, which all lanes see, and a right atom in each lane.
//
// An atom's columns are the force on it, if FORCES, and then its SUMS. `out` has a plane of `places`
// rows for each four columns. After those come the planes of the TOTALS, with a row for each group,
// and three rows for each of the VIRIAL_PARTS partial sums of the virial tensor.
#define FIRST_SUM (FORCES ? 3 : 0)
#define COLUMNS (FIRST_SUM + SUMS)
#define PLANES ((COLUMNS + 3) / 4)
#define TOTAL_PLANES ((TOTALS + 3) / 4)
#define LEFT_STRIDE ((3 + VALUES + 3) / 4 * 4)  // in scratch, a left atom has its position and its values
#define AT_ONCE (LANES < BLOCK ? LANES : BLOCK)  // the left atoms that lanes can take, one each

struct Inputs {
#include "members"
};
struct Atom { vint index, slot; vrow row; };
// Each array has a spare element, as none may be empty.
struct Terms { vfloat i[SUMS + 1], j[SUMS + 1], totals[TOTALS + 1]; };
struct OwnTerms { vvec3 force; vfloat sums[SUMS + 1], totals[TOTALS + 1]; };
#include "pair"

struct Sums {
  vfloat left[4 * PLANES + 1][BLOCK], totals[4 * TOTAL_PLANES + 1];
  SymmetricSum virial;
};

FN void start_sums(LOCAL Sums& sums, float start) {
  UNROLL for (int c = 0; c < 4 * PLANES; c++)
    UNROLL for (int i = 0; i < BLOCK; i++) sums.left[c][i] = c < COLUMNS ? start : 0.f;
  UNROLL for (int k = 0; k < 4 * TOTAL_PLANES; k++) sums.totals[k] = k < TOTALS ? start : 0.f;
  sums.virial = symmetric_sum(start);
}

// Puts the left atoms from `first` on into scratch. Each lane has loaded one.
FN void store_left(Scratch left, int first, vint lane, vvec3 position, Atom a, Inputs in) {
  vfloat values[VALUES + 1];
  atom_values(a, in, values);
  const vint at = LEFT_STRIDE * (first + lane);
  const vbool own = lane < AT_ONCE;
  scatter(left, at, position.x, own), scatter(left + 1, at, position.y, own), scatter(left + 2, at, position.z, own);
  UNROLL for (int k = 0; k < VALUES; k++) scatter(left + 3 + k, at, values[k], own);
}

// How distances are taken, and which count.
struct Space { Matrix box, back; float cutoff; };

FN vvec3 separation(const SHARED float* a, vvec3 b, const LOCAL Space& space) {
  const vvec3 d = {b.x - a[0], b.y - a[1], b.z - a[2]};
  if (!NEAREST_IMAGE) return d;
  const vvec3 f = times(d, space.back);
  return shifted(d, vvec3{-rint(f.x), -rint(f.y), -rint(f.z)}, space.box);
}

// With MASKED, bit i of `mask` is set if the right atom does not meet left atom i, and bit BLOCK + i if
// they exclude each other. A distance that is NaN is within the cutoff, so that it shows.
template <bool MASKED>
FN void meet_left(const SHARED float* left, vvec3 b, Atom right, vint mask, vbool real, const LOCAL Space& space,
                  Inputs in, DEVICE float* out, int places, LOCAL Sums& sums) {
  const vfloat zero = 0.f;
  vfloat j[VALUES + 1], on_right[4 * PLANES + 1];
  atom_values(right, in, j);
  UNROLL for (int c = 0; c < 4 * PLANES; c++) on_right[c] = zero;
#if UNROLLED
  UNROLL
#elif !ON_HOST  // eight copies of a long function would not fit in a GPU's cache of instructions
#pragma unroll 1
#endif
  for (int i = 0; i < BLOCK; i++) {
    const SHARED float* a = left + LEFT_STRIDE * i;
    float own[VALUES + 1];
    UNROLL for (int k = 0; k < VALUES; k++) own[k] = a[3 + k];
    const vvec3 d = separation(a, b, space);
    const vfloat r2 = squared_length(d);
    vbool meets = real;
    if (LIMITED) meets = meets & !(r2 >= space.cutoff * space.cutoff);
    if (MASKED) meets = meets & ((mask & ((WITH_EXCLUDED ? 1 : 1 + (1 << BLOCK)) << i)) == 0);
    Terms terms;
    UNROLL for (int k = 0; k < SUMS; k++) terms.i[k] = terms.j[k] = zero;
    UNROLL for (int k = 0; k < TOTALS; k++) terms.totals[k] = zero;
    const vbool excluded = (mask & (MASKED && WITH_EXCLUDED ? 1 << (BLOCK + i) : 0)) != 0;
    const vfloat f = where(meets, pair_terms(r2, excluded, own, j, in, terms), zero);
#if FORCES
    on_right[0] += f * d.x, on_right[1] += f * d.y, on_right[2] += f * d.z;
    sums.left[0][i] -= f * d.x, sums.left[1][i] -= f * d.y, sums.left[2][i] -= f * d.z;
#endif
    UNROLL for (int k = 0; k < SUMS; k++) {
      sums.left[FIRST_SUM + k][i] += where(meets, terms.i[k], zero);
      on_right[FIRST_SUM + k] += where(meets, terms.j[k], zero);
    }
    UNROLL for (int k = 0; k < TOTALS; k++) sums.totals[k] += where(meets, terms.totals[k], zero);
    if (VIRIAL_PARTS) add_outer_product(sums.virial, d, f);
  }
  UNROLL for (int p = 0; p < PLANES; p++) {
    const LOCAL vfloat* c = on_right + 4 * p;
    add_rows(out + 4 * p * places, right.slot, vrow{c[0], c[1], c[2], c[3]}, real);
  }
}

// Lane l gets the sum over all lanes of v[l % AT_ONCE]. Each round halves the values that a lane holds.
FN vfloat sum_for_each_lane(LOCAL vfloat* v, vint lane) {
  UNROLL for (int n = AT_ONCE / 2; n > 0; n /= 2) {
    const vbool upper = (lane & n) != 0;
    UNROLL for (int i = 0; i < AT_ONCE / 2; i++)
      if (i < n) v[i] = where(upper, v[i + n], v[i]) + swap_lanes(where(upper, v[i], v[i + n]), n);
  }
  UNROLL for (int bit = AT_ONCE; bit < LANES; bit *= 2) v[0] += swap_lanes(v[0], bit);
  return v[0];
}

// Adds the sums of the left atoms from `first` on. Lanes that `own` theirs also add its own terms.
FN void add_left(int first, vint lane, Atom a, vbool real, vbool own, Inputs in, DEVICE float* out, int places,
                 LOCAL Sums& sums) {
  const vfloat zero = 0.f;
  vfloat c[4 * PLANES + 1];
  UNROLL for (int k = 0; k < 4 * PLANES; k++) c[k] = k < COLUMNS ? sum_for_each_lane(sums.left[k] + first, lane) : zero;
#if OWN_TERMS
  if (any(own)) {
    OwnTerms terms;
    terms.force = {zero, zero, zero};
    UNROLL for (int k = 0; k < SUMS; k++) terms.sums[k] = zero;
    UNROLL for (int k = 0; k < TOTALS; k++) terms.totals[k] = zero;
    own_terms(a, in, terms);
#if FORCES
    c[0] += where(own, terms.force.x, zero), c[1] += where(own, terms.force.y, zero);
    c[2] += where(own, terms.force.z, zero);
#endif
    UNROLL for (int k = 0; k < SUMS; k++) c[FIRST_SUM + k] += where(own, terms.sums[k], zero);
    UNROLL for (int k = 0; k < TOTALS; k++) sums.totals[k] += where(own, terms.totals[k], zero);
  }
#endif
  UNROLL for (int p = 0; p < PLANES; p++)
    add_rows(out + 4 * p * places, a.slot, vrow{c[4 * p], c[4 * p + 1], c[4 * p + 2], c[4 * p + 3]}, real);
}

// `out` starts after the atoms' planes.
FN void add_totals(int group, int groups, vint lane, DEVICE float* out, const LOCAL Sums& sums) {
  UNROLL for (int p = 0; p < TOTAL_PLANES; p++) {
    const LOCAL vfloat* t = sums.totals + 4 * p;
    const vrow totals = {lane_sum(t[0]), lane_sum(t[1]), lane_sum(t[2]), lane_sum(t[3])};
    add_rows(out, vint(p * groups + group), totals, lane == 0);
  }
#if VIRIAL_PARTS
  add_virial(out, TOTAL_PLANES * groups + 3 * (group % VIRIAL_PARTS), lane, sums.virial);
#endif
}

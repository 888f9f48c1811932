// The part of the energy that depends on the lambdas, in each of several states. It needs no pair list. One group
// owns one state and LANES atoms, and meets those with each decoupled atom.
//
// A row of `lambdas` is a state, and one of `energies` has its energy and the derivatives by its two lambdas.
// The Coulomb energy is linear in its lambda between a decoupled atom and another, and quadratic among decoupled ones.
// The w of `mesh` are shares of a mesh's energy in which the others' charges were scaled down by 1 / `per_probe`.
// Beside the pairs there are terms of no position: `tail` + `tail_by_volume` / V is linear in the Lennard-Jones
// lambda, and the neutralizing background, over V, has a linear and a quadratic part.
#include "../bonded/bonded_math.h"
#include "../restraints/images.h"

struct Left { float w, a, b; };
struct Right { vfloat w, a, b; };
#include "pair"

KERNEL solute_energies(Group group, vint lane, Scratch scratch, IN(float) positions, IN(float) wells, IN(float) table,
                       IN(int) molecules, IN(int) solute, IN(float) mesh, IN(float) box, IN(float) lambdas,
                       SUM(float) energies, int atoms, int solute_atoms, int spans, float alpha, float per_probe,
                       float tail, float tail_by_volume, float linear_background, float square_background) {
  const int state = group / spans, first = LANES * (group % spans);
  const float coulomb = lambdas[4 * state], lambda = lambdas[4 * state + 1];
  const Matrix cell = load_matrix(box);
  const vbool real = first + lane < atoms;
  const vint atom = min(first + lane, vint(atoms - 1)), molecule = gather(molecules, atom);
  const vrow there = gather_rows(positions, atom);
  const Two<vfloat> p = gather_twos(wells, atom);
  const Right right = {there.w, abs(p.x), p.y};
  const vbool both = p.x < 0.f;
  const vfloat zero = 0.f, weight = where(both, vfloat(0.5f), vfloat(1.f));  // such a pair is met twice

  // Each lane's Coulomb energy at a lambda of one, its u(R), and the derivative of that by lambda.
  vfloat charged = zero, well = zero, softening = zero;
  if (per_probe != 0.f) charged = gather_rows(mesh, atom).w * where(both, vfloat(1.f), vfloat(2.f * per_probe));
  for (int k = 0; k < solute_atoms; k++) {
    const int own = solute[k];
    const row here = load_row(positions, own);
    const Left left = {here.w, abs(wells[2 * own]), wells[2 * own + 1]};
    const vbool apart = molecule != molecules[own];
    vvec3 d = xyz(there) - in_all_lanes(xyz(here));
    if (!all(apart)) {  // the correction of the excluded pairs, and the self energy
      const vfloat screened = screening(alpha * alpha * dot(d, d)).value * (-0.5641895835f * alpha);
      charged += where(apart, zero, screened * right.w * left.w);
    }
#if PERIODIC
    d = shifted(d, rounded_image(d, cell), cell);
#endif
    const vfloat r2 = dot(d, d);
    vbool meets = apart;
#ifdef PAIR_CUTOFF
    meets = meets & !(r2 >= PAIR_CUTOFF * PAIR_CUTOFF);
#endif
    if (!any(meets)) continue;
    vfloat energy[2];
    const Softened s = softened(r2, left, right, table, lambda);
    const vfloat virial = lennard_jones(s.r2, s.inverse, left, right, table, energy);
    with_coulomb(zero, r2, bounded(rsqrt(r2)), right.w * left.w, energy);
    well += where(meets, weight * energy[0], zero), charged += where(meets, weight * energy[1], zero);
    softening -= where(meets, weight * virial * s.by_lambda, zero);
  }

  float linear = lane_sum(where(real & !both, charged, zero)), square = lane_sum(where(real & both, charged, zero));
  float wells_sum = lane_sum(where(real, well, zero));
  const float slope = lane_sum(where(real, softening, zero));
#if PERIODIC
  if (first == 0) {
    const float per_volume = 1.f / abs(determinant(cell));
    linear += linear_background * per_volume, square += square_background * per_volume;
    wells_sum += tail + tail_by_volume * per_volume;
  }
#endif
  const vrow sums = {coulomb * (linear + coulomb * square) + lambda * wells_sum, linear + 2.f * coulomb * square,
                     wells_sum + lambda * slope, 0.f};
  add_rows(energies, vint(state), sums, lane == 0);
}

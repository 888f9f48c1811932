// Lennard-Jones and the short-range Coulomb term, as a pair function of mlx-neighbor.
// pair_function.py gives the definitions, and model/modifiers.py the formulas of the modifiers.
//
// w is the charge times the root of Coulomb's constant. Without TABLE, a is sigma / 2 and b the root
// of 48 epsilon. With it, a + b of two atoms is a row of `table`, which has TABLE numbers: 12 c12 and
// 6 c6, and perhaps 4 c4 and the c6 of LJ-PME's mesh.
// LONG_FORCE and LONG_ENERGY are polynomials in t, for what the mesh or the reaction field takes from 1/r.
// Without PAIR_CUTOFF, there is nothing to take.

#ifdef BY_POWER
// What takes the place of r^-n: its virial, -r du/dr, and its energy u, both over n.
struct Power { vfloat virial, energy; };
// `root` is r^-n/2. Below the switch, the energy is lowered by `shift`.
FN Power power(float n, vfloat root, vfloat r, float shift, float p, float q) {
  const vfloat plain = root * root;
#if defined(GROMACS_SWITCH)
  // The force gains n (p x^2 + q x^3).
  const vfloat x = max(r - GROMACS_SWITCH, vfloat(0.f)), x2 = x * x;
  return {plain + x2 * r * (p + q * x), (plain - shift) * (1.f / n) - x2 * x * (p * (1.f / 3) + q * 0.25f * x)};
#elif defined(CHARMM_SWITCH)
  // Past the switch the energy is p (root - q)^2. Its virial is the lesser of the two just there.
  const vfloat outer = p * root - p * q;
  return {root * min(root, outer), where(r < CHARMM_SWITCH, plain - shift, outer * (root - q)) * (1.f / n)};
#else
  return {plain, (plain - shift) * (1.f / n)};
#endif
}
#endif

// Sets energy[0], and returns its virial, -r du/dr. `inverse` is 1 / r.
FN vfloat lennard_jones(vfloat r2, vfloat inverse, Left i, Right j, const DEVICE float* table, LOCAL vfloat* energy) {
#if ON_HOST && !TABLE
  if (i.b == 0.f) return energy[0] = 0.f;  // as for the hydrogens of water
#endif
  const vfloat inverse2 = inverse * inverse, r = r2 * inverse;
#if TABLE == 4
  const vrow c = gather_rows(table, to_int(i.a + j.b));
#elif TABLE == 2
  const Two<vfloat> c = gather_twos(table, to_int(i.a + j.b));
#elif defined(BY_POWER)
  const vfloat s = i.a + j.a, s3 = s * s * s, s6 = s3 * s3, depth = i.b * j.b * s6, product = i.a * j.a;
  const vrow c = {depth * s6, 0.5f * depth, vfloat(0.f), i.b * j.b * (product * product * product) * (16.f / 3)};
#endif

#ifdef BY_POWER
  const vfloat inverse3 = inverse2 * inverse;
  const Power twelve = power(12.f, inverse3 * inverse3, r, POWER_12), six = power(6.f, inverse3, r, POWER_6);
  vfloat virial = c.x * twelve.virial - c.y * six.virial;
  energy[0] = c.x * twelve.energy - c.y * six.energy;
#elif TABLE
  const vfloat inverse6 = inverse2 * inverse2 * inverse2, repulsion = c.x * inverse6;
  vfloat virial = (repulsion - c.y) * inverse6;
  energy[0] = (repulsion * (1.f / 12) - c.y * (1.f / 6)) * inverse6;
#else
  const vfloat s = (i.a + j.a) * inverse, s2 = s * s, s6 = s2 * s2 * s2, depth = i.b * j.b * s6;
  vfloat virial = depth * (s6 - 0.5f);
  energy[0] = depth * (s6 - 1.f) * (1.f / 12);
#endif
#ifdef POWER_4
  const Power four = power(4.f, inverse2, r, POWER_4);
  virial -= c.z * four.virial;
  energy[0] -= c.z * four.energy;
#endif

#ifdef SWITCH
  const vfloat x = max((r - SWITCH) * (1.f / (LJ_CUTOFF - SWITCH)), vfloat(0.f));
  const vfloat share = 1.f - x * x * x * (10.f - x * (15.f - 6.f * x)), bump = x - x * x;
  virial = virial * share + energy[0] * r * bump * bump * (30.f / (LJ_CUTOFF - SWITCH));
  energy[0] *= share;
#endif
#ifdef LJ_MESH_FORCE
  {
    // Takes back what the mesh gives this pair.
    const vfloat t = r2 - LJ_CUTOFF * LJ_CUTOFF / 2;
    virial += c.w * r2 * LJ_MESH_FORCE;
    energy[0] += c.w * LJ_MESH_ENERGY;
  }
#endif
#ifdef TWO_CUTOFFS
  const vbool beyond = r2 > LJ_CUTOFF * LJ_CUTOFF;
  virial = where(beyond, vfloat(0.f), virial);
  energy[0] = where(beyond, vfloat(0.f), energy[0]);
#endif
  return virial;
}

// Sets energy[1], and returns -(du/dr) / r of that and of the Lennard-Jones `virial`.
FN vfloat with_coulomb(vfloat virial, vfloat r2, vfloat inverse, vfloat charges, LOCAL vfloat* energy) {
  const vfloat inverse2 = inverse * inverse;
#ifdef PAIR_CUTOFF
  const vfloat t = r2 - PAIR_CUTOFF * PAIR_CUTOFF / 2;
  energy[1] = charges * (inverse - LONG_ENERGY);
  return (virial + charges * inverse) * inverse2 - charges * LONG_FORCE;
#else
  energy[1] = charges * inverse;
  return (virial + energy[1]) * inverse2;
#endif
}

#ifndef SOFT_CORE  // which has a pair function of its own
FN vfloat pair(vfloat r2, Left i, Right j, const DEVICE float* table, LOCAL vfloat* energy) {
  const vfloat inverse = rsqrt(r2);
  return with_coulomb(lennard_jones(r2, inverse, i, j, table, energy), r2, inverse, i.w * j.w, energy);
}
#endif

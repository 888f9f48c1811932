// The pair function of a system with decoupled atoms, from the parts of nonbonded.h.
//
// A decoupled atom has a negative a. Its charge is scaled by the Coulomb lambda. Its Lennard-Jones energy
// with any other atom is lambda u(R), where u has the scheme's modifier and
// R^6 = r^6 + SOFT_CORE (1 - lambda) sigma^6: Beutler et al., Chem. Phys. Lett. 222, 529 (1994).
// The table starts with the two lambdas, and has its Lennard-Jones rows from TABLE_AT on.

// R^2, 1 / R, and the derivatives of ln R by ln r and by lambda.
struct Softened { vfloat r2, inverse, by_r, by_lambda; };

FN Softened softened(vfloat r2, Left i, Right j, const DEVICE float* table, float lambda) {
#if TABLE
  const Two<vfloat> c = gather_twos(table, to_int(i.a + j.b) * (TABLE / 2));
  const vfloat sigma6 = where(min(c.x, c.y) > 0.f, 0.5f * c.x / c.y, vfloat(SIGMA6_WITHOUT_WELL));
#else
  const vfloat sigma = i.a + j.a, sigma3 = sigma * sigma * sigma, sigma6 = sigma3 * sigma3;
#endif
  const vfloat r6 = r2 * r2 * r2, sum = max(r6 + sigma6 * (SOFT_CORE * (1.f - lambda)), vfloat(LEAST_R6));
  const vfloat inverse = exponential(logarithm(sum) * (-1.f / 6)), inverse2 = inverse * inverse;
  const vfloat inverse6 = inverse2 * inverse2 * inverse2;
  return {sum * inverse2 * inverse2, inverse, r6 * inverse6, sigma6 * inverse6 * (-SOFT_CORE / 6.f)};
}

// 1 / r of atoms that may lie on one another. Its cube is finite.
FN vfloat bounded(vfloat inverse) { return min(inverse, vfloat(1e6f)); }

FN vfloat pair(vfloat r2, Left i, Right j, const DEVICE float* table, LOCAL vfloat* energy) {
  const Left left = {i.w, abs(i.a), i.b};
  const Right right = {j.w, abs(j.a), j.b};
  const vbool soft = min(j.a, vfloat(i.a)) < 0.f;
  vfloat inverse = rsqrt(r2), charges = i.w * j.w;
  vfloat wide_r2 = r2, wide_inverse = inverse, of_energy = 1.f, of_virial = 1.f;
  if (any(soft)) {  // which few groups of lanes are, so the rest pay only for this test
    const float coulomb = table[0], lambda = table[1];
    const Softened s = softened(r2, left, right, table + TABLE_AT, lambda);
    wide_r2 = where(soft, s.r2, r2), wide_inverse = where(soft, s.inverse, inverse);
    of_energy = where(soft, vfloat(lambda), of_energy), of_virial = where(soft, s.by_r * lambda, of_virial);
    charges *= where(j.a < 0.f, vfloat(coulomb), vfloat(1.f)) * where(i.a < 0.f, coulomb, 1.f);
    inverse = where(soft, bounded(inverse), inverse);
  }
  const vfloat virial = lennard_jones(wide_r2, wide_inverse, left, right, table + TABLE_AT, energy);
  energy[0] *= of_energy;
  return with_coulomb(virial * of_virial, r2, inverse, charges, energy);
}

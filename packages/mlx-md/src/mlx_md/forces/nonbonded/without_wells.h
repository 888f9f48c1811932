// The pair function of nonbonded.h for a left atom with no Lennard-Jones well, as the hydrogens of water.
#if !TABLE
#define WITHOUT_B
FN vfloat pair_without_b(vfloat r2, Left i, Right j, const DEVICE float* table, LOCAL vfloat* energy) {
  return with_coulomb(-0.f, r2, rsqrt(r2), i.w * j.w, energy);
}
#endif

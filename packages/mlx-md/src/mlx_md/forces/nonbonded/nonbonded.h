// Lennard-Jones and the direct part of the Ewald sum, as a pair function of mlx-neighbor.
//
// w is the charge times the root of Coulomb's constant. Without TABLE, a is sigma / 2 and b the root
// of 48 epsilon. With it, a + b of two atoms is a row of `table`: 12 c12 and 6 c6.
// MESH_FORCE and MESH_ENERGY are polynomials in t for the part of 1/r that the mesh supplies.
FN vfloat pair(vfloat r2, Left i, Right j, const DEVICE float* table, LOCAL vfloat* energy) {
  const vfloat inverse = rsqrt(r2), inverse2 = inverse * inverse;
#if TABLE
  const Two<vfloat> c = gather_twos(table, to_int(i.a + j.b));
  const vfloat inverse6 = inverse2 * inverse2 * inverse2, repulsion = c.x * inverse6;
  vfloat virial = (repulsion - c.y) * inverse6;
  energy[0] = (repulsion * (1.f / 12) - c.y * (1.f / 6)) * inverse6;
#else
  const vfloat s = (i.a + j.a) * inverse, s2 = s * s, s6 = s2 * s2 * s2, depth = i.b * j.b * s6;
  vfloat virial = depth * (s6 - 0.5f);
  energy[0] = depth * (s6 - 1.f) * (1.f / 12);
#endif
#ifdef SWITCH
  const vfloat r = r2 * inverse, x = max((r - SWITCH) * (1.f / (PAIR_CUTOFF - SWITCH)), vfloat(0.f));
  const vfloat share = 1.f - x * x * x * (10.f - x * (15.f - 6.f * x)), bump = x - x * x;
  virial = virial * share + energy[0] * r * bump * bump * (30.f / (PAIR_CUTOFF - SWITCH));
  energy[0] *= share;
#endif
  const vfloat t = r2 - PAIR_CUTOFF * PAIR_CUTOFF / 2, charges = i.w * j.w;
  energy[1] = charges * (inverse - MESH_ENERGY);
  return (virial + charges * inverse) * inverse2 - charges * MESH_FORCE;
}

// The function of a PairKernel as a general pair function.
struct Left { float w, a, b; };
struct Right { vfloat w, a, b; };
#include "narrow"

FN void atom_values(Atom atom, Inputs in, LOCAL vfloat* values) {
  const Two<vfloat> p = gather_twos(in.parameters, atom.index);
  values[0] = atom.row.w, values[1] = p.x, values[2] = p.y;
}

FN vfloat pair_terms(vfloat r2, vbool excluded, const LOCAL float* i, const LOCAL vfloat* j, Inputs in, LOCAL Terms& out) {
  vfloat energy[3] = {0.f, 0.f, 0.f};
  const vfloat f = pair(r2, Left{i[0], i[1], i[2]}, Right{j[0], j[1], j[2]}, in.table, energy);
  UNROLL for (int k = 0; k < TOTALS; k++) out.totals[k] = energy[k];
  return f;
}

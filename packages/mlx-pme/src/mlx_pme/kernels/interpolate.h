// Each atom's force, and half its charge times the potential. SHARE lanes own one atom.
#include "stencil.h"

FN vfloat weighted(vrow a, vrow b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
FN vfloat atom_sum(vfloat x) {
  UNROLL for (int bit = 1; bit < SHARE; bit *= 2) x += swap_lanes(x, bit);
  return x;
}

KERNEL interpolate(Span first, vint lane, IN(float) rows, IN(float) box, IN(float) mesh, OUT(float) result,
                   int atoms, int nx, int ny, int nz, int pitch) {
  const Stencil s = stencil(first + lane, rows, box, atoms, nx, ny, nz, pitch);
  vfloat potential = 0.f, dx = 0.f, dy = 0.f, dz = 0.f;
  UNROLL for (int i = 0; i < ORDER; i++) {
    vfloat plane = 0.f, plane_dy = 0.f, plane_dz = 0.f;
    UNROLL for (int j = 0; j < ORDER; j++) {
      const vrow points = gather_rows(mesh, s.row_x[i] + s.row_y[j]);
      const vfloat line = weighted(points, s.weight_z);
      plane += line * s.y.weight[j];
      plane_dy += line * s.y.slope[j];
      plane_dz += weighted(points, s.slope_z) * s.y.weight[j];
    }
    potential += plane * s.x.weight[i];
    dx += plane * s.x.slope[i];
    dy += plane_dy * s.x.weight[i];
    dz += plane_dz * s.x.weight[i];
  }
  const vvec3 force = times(vvec3{atom_sum(dx), atom_sum(dy), atom_sum(dz)}, s.scale) * -s.charge;
  const vfloat energy = atom_sum(potential) * s.charge * 0.5f, zero = 0.f;
  const vrow out = with_w(where(s.charged, force, vvec3{zero, zero, zero}), where(s.charged, energy, zero));
  scatter_rows(result, s.atom, out, s.exists & ((lane & (SHARE - 1)) == 0));
}

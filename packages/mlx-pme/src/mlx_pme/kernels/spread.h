// Adds each charge to the mesh. SHARE lanes own one atom.
#include "stencil.h"

KERNEL spread(Span first, vint lane, IN(float) rows, IN(float) box, SUM(float) mesh, int atoms, int nx, int ny,
              int nz, int pitch) {
  const Stencil s = stencil(first + lane, rows, box, atoms, nx, ny, nz, pitch);
  const vrow z = s.weight_z;
  const vbool adds = s.charged & (z.x + z.y + z.z + z.w != 0.f);
  UNROLL for (int i = 0; i < ORDER; i++) {
    const vfloat qx = s.charge * s.x.weight[i];
    UNROLL for (int j = 0; j < ORDER; j++) {
      const vfloat q = qx * s.y.weight[j];
      add_rows(mesh, s.row_x[i] + s.row_y[j], vrow{q * z.x, q * z.y, q * z.z, q * z.w}, adds);
    }
  }
}

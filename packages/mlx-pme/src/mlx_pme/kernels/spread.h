// Adds each charge to the mesh. SHARE lanes own one atom.
#include "stencil.h"

KERNEL spread(Span first, vint lane, IN(float) rows, IN(float) box, SUM(float) mesh, int atoms, int nx, int ny,
              int nz, int pitch) {
  const Stencil s = stencil(first + lane, rows, box, atoms, nx, ny, nz, pitch);
  EACH_OWN_LANE {
    if (own(s.charge, l) == 0.f) continue;
    const Run line = own_run(s.weight_z, l) * own(s.charge, l);
    UNROLL for (int i = 0; i < ORDER; i++) {
      const Run plane = line * own(s.x.weight[i], l);
      UNROLL for (int j = 0; j < ORDER; j++)
        add_run(mesh, own(s.row_x[i], l) + own(s.row_y[j], l), plane * own(s.y.weight[j], l));
    }
  }
}

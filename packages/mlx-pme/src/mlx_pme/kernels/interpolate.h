// Each atom's force, and half its charge times the potential. SHARE lanes own one atom.
#include "stencil.h"

KERNEL interpolate(Span first, vint lane, IN(float) rows, IN(float) box, IN(float) mesh, OUT(float) result,
                   int atoms, int nx, int ny, int nz, int pitch) {
  const Stencil s = stencil(first + lane, rows, box, atoms, nx, ny, nz, pitch);
  EACH_OWN_LANE {
    Run line = {}, line_dx = {}, line_dy = {};
    UNROLL for (int i = 0; i < ORDER; i++) {
      Run plane = {}, plane_dy = {};
      UNROLL for (int j = 0; j < ORDER; j++) {
        const Run points = load_run(mesh, own(s.row_x[i], l) + own(s.row_y[j], l));
        plane = plane + points * own(s.y.weight[j], l);
        plane_dy = plane_dy + points * own(s.y.slope[j], l);
      }
      line = line + plane * own(s.x.weight[i], l);
      line_dx = line_dx + plane * own(s.x.slope[i], l);
      line_dy = line_dy + plane_dy * own(s.x.weight[i], l);
    }
    const Run weight = own_run(s.weight_z, l), slope = own_run(s.slope_z, l);
    const vec3 gradient = {atom_sum(line_dx * weight), atom_sum(line_dy * weight), atom_sum(line * slope)};
    const float charge = own(s.charge, l);
    row out = with_w(times(gradient, s.scale) * -charge, 0.5f * charge * atom_sum(line * weight));
    if (charge == 0.f) out = row{0.f, 0.f, 0.f, 0.f};  // padding lies too far out for finite weights
    if (own(s.atom, l) < atoms && own(s.part, l) == 0) store_row(result, own(s.atom, l), out);
  }
}

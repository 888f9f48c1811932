// The runs of mesh points that an atom touches, and their weights.
//
// The mesh is (nx, ny, pitch). Its lines go on past nz, so that no stencil wraps along z.
#include "run.h"
#include "splines.h"

// Zero where there is no such value.
FN vfloat value_at(const LOCAL vfloat* values, vint index) {
  vfloat value = 0.f;
  UNROLL for (int k = 0; k < ORDER; k++) value = where(index == k, values[k], value);
  return value;
}

struct Stencil {
  vint atom, part;  // the lane has this one of the atom's SHARE runs
  vfloat charge;    // zero past the last atom
  Matrix scale;
  Axis x, y;
  vint row_x[ORDER], row_y[ORDER];  // their sum is the index of a run's first row
  vfloat weight_z[RUN], slope_z[RUN];
};

FN Stencil stencil(vint item, const DEVICE float* rows, const DEVICE float* box, int atoms, int nx, int ny,
                   int nz, int pitch) {
  Stencil s;
  s.atom = item >> (SHARE / 2);  // SHARE is 1, 2 or 4
  s.part = item & (SHARE - 1);
  const vrow atom = gather_rows(rows, min(s.atom, vint(atoms - 1)));
  s.charge = where(s.atom < atoms, atom.w, vfloat(0.f));

  s.scale = mesh_scale(load_matrix(box), nx, ny, nz);
  s.x = along(xyz(atom), s.scale.a, nx);
  s.y = along(xyz(atom), s.scale.b, ny);
  const Axis z = along(xyz(atom), s.scale.c, nz);

  const vint row_z = (z.first >> 2) + s.part, start = (s.part << 2) - (z.first & 3);
  UNROLL for (int k = 0; k < RUN; k++) {
    s.weight_z[k] = value_at(z.weight, start + k);
    s.slope_z[k] = value_at(z.slope, start + k);
  }
  UNROLL for (int k = 0; k < ORDER; k++) {
    const vint i = s.x.first + k, j = s.y.first + k;
    s.row_x[k] = where(i < nx, i, i - nx) * (ny * (pitch / 4));
    s.row_y[k] = where(j < ny, j, j - ny) * (pitch / 4) + row_z;
  }
  return s;
}

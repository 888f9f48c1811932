// The mesh points that an atom touches, and their B-spline weights.
// Essmann et al., J. Chem. Phys. 103, 8577 (1995), section 4.
//
// The mesh is (nx, ny, pitch). It runs on past nz, so that no stencil wraps along z.
#include "run.h"

struct Axis {
  vint first;  // in [0, n)
  vfloat weight[ORDER], slope[ORDER];
};

// `scale` turns a position into a mesh coordinate along an axis of `n` points.
FN Axis along(vvec3 position, vec3 scale, int n) {
  const vfloat cell = floor(dot(position, in_all_lanes(scale)));
  // Starting from the cell keeps the digits that rounding the whole coordinate would lose.
  const vfloat t = fma(position.x, vfloat(scale.x),
                       fma(position.y, vfloat(scale.y), fma(position.z, vfloat(scale.z), -cell)));
  const float size = to_float(n);
  Axis axis;
  axis.first = to_int(clamp(cell - floor((cell + 0.5f) * (1.f / size)) * size, 0.f, size - 1.f));
  UNROLL for (int k = 0; k < ORDER; k++) axis.weight[k] = k == 0 ? 1.f : 0.f;
  UNROLL for (int degree = 1; degree < ORDER; degree++) {
    UNROLL for (int k = ORDER - 1; k >= 0; k--) {
      if (k > degree) continue;
      const vfloat before = axis.weight[max(k - 1, 0)], here = axis.weight[k];
      const vfloat rising = (t + to_float(degree - k)) * before, falling = (to_float(k + 1) - t) * here;
      axis.slope[k] = k == 0 ? -here : k == degree ? before : before - here;
      axis.weight[k] = k == 0 ? falling : k == degree ? rising : rising + falling;
    }
  }
  UNROLL for (int k = 0; k < ORDER; k++) {
    axis.weight[k] = axis.weight[k] * (1.f / FACTORIAL);
    axis.slope[k] = axis.slope[k] * ((ORDER - 1.f) / FACTORIAL);
  }
  return axis;
}

// Zero where there is no such value.
FN vfloat value_at(const LOCAL vfloat* values, vint index) {
  vfloat value = 0.f;
  UNROLL for (int k = 0; k < ORDER; k++) value = where(index == k, values[k], value);
  return value;
}

struct Stencil {
  vint atom, part;  // the lane has this one of the atom's SHARE runs
  vfloat charge;    // zero past the last atom
  Matrix scale;     // by axis, the gradient of the mesh coordinate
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

  const Matrix m = load_matrix(box);
  const vec3 a = cross(m.b, m.c), b = cross(m.c, m.a), c = cross(m.a, m.b);
  const float volume = dot(m.a, a);
  s.scale = {a * (to_float(nx) / volume), b * (to_float(ny) / volume), c * (to_float(nz) / volume)};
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

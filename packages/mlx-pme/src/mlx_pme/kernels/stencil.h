// The mesh points that an atom touches, and their B-spline weights.
// Essmann et al., J. Chem. Phys. 103, 8577 (1995), section 4.
//
// The mesh is (nx, ny, pitch), and runs on past nz so that no stencil wraps along z. It is read and
// added to in aligned rows of four. SHARE neighbouring lanes have one atom, and each takes one of
// the rows that its ORDER points along z can fall in. So they meet the same sectors of a GPU's cache.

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

FN vfloat value_at(const LOCAL vfloat* values, vint index) {
  vfloat value = 0.f;
  UNROLL for (int k = 0; k < ORDER; k++) value = where(index == k, values[k], value);
  return value;
}
// values[start] to values[start + 3], with zeros where there are none.
FN vrow four_from(const LOCAL vfloat* values, vint start) {
  return {value_at(values, start), value_at(values, start + 1), value_at(values, start + 2),
          value_at(values, start + 3)};
}

struct Stencil {
  vint atom;
  vbool exists, charged;
  vfloat charge;
  Matrix scale;  // by axis, the gradient of the mesh coordinate
  Axis x, y;
  vint row_x[ORDER], row_y[ORDER];  // their sum is the index of a row of four
  vrow weight_z, slope_z;
};

FN Stencil stencil(vint item, const DEVICE float* rows, const DEVICE float* box, int atoms, int nx, int ny,
                   int nz, int pitch) {
  Stencil s;
  s.atom = item >> (SHARE / 2);  // SHARE is 2 or 4
  s.exists = s.atom < atoms;
  const vrow atom = gather_rows(rows, min(s.atom, vint(atoms - 1)));
  s.charge = atom.w;
  s.charged = s.exists & (atom.w != 0.f);

  const Matrix m = load_matrix(box);
  const vec3 a = cross(m.b, m.c), b = cross(m.c, m.a), c = cross(m.a, m.b);
  const float volume = dot(m.a, a);
  s.scale = {a * (to_float(nx) / volume), b * (to_float(ny) / volume), c * (to_float(nz) / volume)};
  s.x = along(xyz(atom), s.scale.a, nx);
  s.y = along(xyz(atom), s.scale.b, ny);
  const Axis z = along(xyz(atom), s.scale.c, nz);

  const vint row_z = (z.first >> 2) + (item & (SHARE - 1));
  s.weight_z = four_from(z.weight, (row_z << 2) - z.first);
  s.slope_z = four_from(z.slope, (row_z << 2) - z.first);
  UNROLL for (int k = 0; k < ORDER; k++) {
    const vint i = s.x.first + k, j = s.y.first + k;
    s.row_x[k] = where(i < nx, i, i - nx) * (ny * (pitch / 4));
    s.row_y[k] = where(j < ny, j, j - ny) * (pitch / 4) + row_z;
  }
  return s;
}

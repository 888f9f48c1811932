// An atom's B-spline weights along one axis of the mesh.
// Essmann et al., J. Chem. Phys. 103, 8577 (1995), section 4.

// By axis, the gradient of the mesh coordinate.
FN Matrix mesh_scale(Matrix box, int nx, int ny, int nz) {
  const vec3 a = cross(box.b, box.c), b = cross(box.c, box.a), c = cross(box.a, box.b);
  const float volume = dot(box.a, a);
  return {a * (to_float(nx) / volume), b * (to_float(ny) / volume), c * (to_float(nz) / volume)};
}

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

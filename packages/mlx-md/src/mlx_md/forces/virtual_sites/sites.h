// The geometry of one virtual site. system/sites.py makes the tables.
//
// A site has `width` parents, each with a row of weights (origin, u, v, unused), and a row
// `shapes[site]`. With w = 0, the site is at origin + z u x v. With w = 1, it is at xyz in the
// orthonormal frame whose x axis is u and whose xy plane holds v.

// Keeps a collapsed frame finite.
#define TINY 1e-24f

// The three weighted sums, with the first parent taken for zero.
struct Frame { vec3 origin, u, v; };
FN Frame frame_of(int site, const DEVICE float* positions, const DEVICE float* corrections,
                  const DEVICE int* parents, const DEVICE float* weights, int width) {
  const int anchor = parents[site * width];
  const vec3 position = xyz(load_row(positions, anchor)), correction = xyz(load_row(corrections, anchor));
  Frame sums = {{0.f, 0.f, 0.f}, {0.f, 0.f, 0.f}, {0.f, 0.f, 0.f}};
  for (int k = site * width + 1; k < (site + 1) * width; k++) {
    const vec3 d = (xyz(load_row(positions, parents[k])) - position) +
                   (xyz(load_row(corrections, parents[k])) - correction);
    const row weight = load_row(weights, k);
    sums = {sums.origin + d * weight.x, sums.u + d * weight.y, sums.v + d * weight.z};
  }
  return sums;
}

FN float over_length(vec3 v) { return 1.f / sqrt(max(dot(v, v), TINY)); }

// From the origin to the site.
FN vec3 arm_of(Frame frame, row shape) {
  const vec3 normal = cross(frame.u, frame.v);
  if (shape.w == 0.f) return normal * shape.z;
  const vec3 x = frame.u * over_length(frame.u), z = normal * over_length(normal);
  return x * shape.x + cross(z, x) * shape.y + z * shape.z;
}

// The forces on u and v that a force on the site amounts to.
FN Two<vec3> pulled_back(Frame frame, row shape, vec3 force) {
  if (shape.w == 0.f) return {cross(frame.v, force) * shape.z, cross(force, frame.u) * shape.z};
  // The frame is rigid, so only the torque counts. u alone turns it about y and z. About x it
  // turns as v leaves the plane, less the part of v along u.
  const vec3 normal = cross(frame.u, frame.v), torque = cross(arm_of(frame, shape), force);
  const float over_u = over_length(frame.u), over_normal = over_length(normal);
  const vec3 z = normal * over_normal, y = cross(z, frame.u) * over_u;
  const float roll = (shape.y * dot(z, force) - shape.z * dot(y, force)) * over_normal / over_u;
  return {(cross(torque, frame.u) - z * (roll * dot(frame.u, frame.v))) * (over_u * over_u), z * roll};
}

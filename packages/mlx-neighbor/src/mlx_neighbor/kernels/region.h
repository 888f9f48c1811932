// With REGION, cells cover only the part of the box that holds most atoms, and any other atom takes the
// nearest cell. That brings no two atoms further apart along any axis, so no pair is lost.
// With OPEN too, the box is only a unit of length: nothing has an image.
//
// `region` has its centre and one over its size, in fractions of the box.
FN vec3 in_region(vec3 f, const DEVICE float* region) {
  const vec3 d = f - load_vec3(region, 0), zoom = load_vec3(region, 1);
  const float z = d.z * zoom.z + 0.5f;
  // Distances are taken from a block's first atom, which must not be one that has flown far away. So
  // in open space, those below the region go to the top of their column, like those above.
  return {clamp(d.x * zoom.x + 0.5f, 0.f, 1.f), clamp(d.y * zoom.y + 0.5f, 0.f, 1.f),
          clamp(OPEN ? abs(z) : z, 0.f, 1.f)};
}

// The nearest periodic image of a vector, for scalars or lanes. An image is a count of box vectors.

// Right for a vector that is shorter than half the box's least width.
template <class T> FN Vec3<T> rounded_image(Vec3<T> d, Matrix cell) {
  const Vec3<T> f = times(d, inverse(cell));
  return {-rint(f.x), -rint(f.y), -rint(f.z)};
}

// In a skewed box, a longer one may be shorter still in a neighboring image. `loose` is 1 for an axis
// that does not count, along which no such step may go.
template <class T> FN Vec3<T> nearest_image(Vec3<T> d, Matrix cell, vec3 loose) {
  const Vec3<T> start = rounded_image(d, cell), near = shifted(d, start, cell);
  Vec3<T> best = start;
  T least = 0.f;
  for (int k = 0; k < 27; k++) {
    const vec3 n = {to_float(k / 9 - 1), to_float(k / 3 % 3 - 1), to_float(k % 3 - 1)}, step = times(n, cell);
    if (loose.x * step.x != 0.f || loose.y * step.y != 0.f || loose.z * step.z != 0.f) continue;
    const T longer = (near.x * step.x + near.y * step.y + near.z * step.z) * 2.f + dot(step, step);
    best = where(longer < least, Vec3<T>{start.x + n.x, start.y + n.y, start.z + n.z}, best);
    least = min(longer, least);
  }
  return best;
}

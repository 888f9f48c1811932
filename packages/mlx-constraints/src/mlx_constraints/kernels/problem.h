// The arguments of one projection, which every solver reads.
struct Problem {
  const DEVICE float* reference;   // (N, 4)
  const DEVICE float* correction;  // (N, 4), the part of each position that `reference` lacks
  const DEVICE float* box;         // (3, 3), if periodic
  const DEVICE float* vectors;     // (N, 4) displacements or velocities
  DEVICE float* result;            // (N, 4)
  bool periodic, velocities;
  float tolerance;
};

// The nearest image of the vector from one atom to another.
FN vvec3 separation(const LOCAL Problem& p, vint from, vint to) {
  const vvec3 a = xyz(gather_rows(p.reference, from)), b = xyz(gather_rows(p.reference, to));
  vvec3 r = b - a;
  // Across a boundary that difference is as coarse as the box. Knuth's two-sum recovers the loss.
  const vvec3 minus_a = r - b, lost = (b - (r - minus_a)) - (a + minus_a);
  if (p.periodic) {
    const Matrix box = load_matrix(p.box);
    const vvec3 cells = times(r, inverse(box));
    r = shifted(r, vvec3{-rint(cells.x), -rint(cells.y), -rint(cells.z)}, box);
  }
  return r + (lost + (xyz(gather_rows(p.correction, to)) - xyz(gather_rows(p.correction, from))));
}

// Whether opposite faces are over twice this length apart, without which `separation` may err.
FN bool has_room_for(Matrix box, float length) {
  const Matrix back = inverse(box);
  const vec3 a = back.a * length, b = back.b * length, c = back.c * length;
  return a.x * a.x + b.x * b.x + c.x * c.x < 0.25f && a.y * a.y + b.y * b.y + c.y * c.y < 0.25f &&
         a.z * a.z + b.z * b.z + c.z * c.z < 0.25f;
}

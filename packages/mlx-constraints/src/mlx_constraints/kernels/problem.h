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

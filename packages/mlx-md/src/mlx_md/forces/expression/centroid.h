// The centroid of a group of atoms, and the way back for its force.
// `starts` has each group's first place in `members` and `weights`, and then their length.
struct Groups {
  const DEVICE float* starts;
  const DEVICE float* members;
  const DEVICE float* weights;
};

// The centroid is at the group's first atom plus the `offset` of every share.
struct Centroid { Point first; vec3 offset; };

FN Centroid centroid_of(Atoms atoms, Groups groups, int group, const DEVICE float* box, Share share, vint lane) {
  const int start = to_int(groups.starts[group]), size = to_int(groups.starts[group + 1]) - start;
  const DEVICE float* members = groups.members + start;
  const DEVICE float* weights = groups.weights + start;
  const Matrix cell = load_matrix(box);
  const Point first = point_at(atoms, vint(to_int(members[0])));
  vvec3 sum = in_all_lanes(vec3{0.f, 0.f, 0.f});
  EACH_SPAN(at, size, share) {
    const vfloat weight = where(lane + at < size, load(weights + at, lane), vfloat(0.f));
    sum = sum + way(first, point_at(atoms, indices_at(members + at, lane)), cell) * weight;
  }
  return {first, lane_sums(sum)};
}

// The weights sum to one, so they share out the energy too.
FN void spread(DEVICE float* forces, Groups groups, int group, vrow total, Share share, vint lane) {
  const int start = to_int(groups.starts[group]), size = to_int(groups.starts[group + 1]) - start;
  const DEVICE float* members = groups.members + start;
  const DEVICE float* weights = groups.weights + start;
  EACH_SPAN(at, size, share) {
    const vfloat weight = load(weights + at, lane);
    add_rows(forces, indices_at(members + at, lane), with_w(xyz(total) * weight, total.w * weight), lane + at < size);
  }
}

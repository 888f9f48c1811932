// Atoms as `Configuration` has them. `data` is the array that packing.py makes.
struct Atoms {
  const DEVICE float* positions;
  const DEVICE float* corrections;
  const DEVICE int* images;
};
// Its position is coarse + fine + image @ box.
struct Point {
  vint atom;
  vvec3 coarse, fine, image;
};

FN Point point_at(Atoms atoms, vint atom) {
  const vint at = atom * 3;
  const vvec3 image = {to_float(gather(atoms.images, at)), to_float(gather(atoms.images, at + 1)),
                       to_float(gather(atoms.images, at + 2))};
  return {atom, xyz(gather_rows(atoms.positions, atom)), xyz(gather_rows(atoms.corrections, atom)), image};
}
FN vint indices_at(const DEVICE float* data, vint lane) { return to_int(load(data, lane)); }
// From a to b, with no periodic image taken.
FN vvec3 way(Point a, Point b, Matrix cell) {
  return shifted(b.coarse - a.coarse, b.image - a.image, cell) + (b.fine - a.fine);
}
FN vec3 lane_sums(vvec3 v) { return {lane_sum(v.x), lane_sum(v.y), lane_sum(v.z)}; }
// A group works through a list of atoms, alone or as one of a team. It reads so many spans at a time, as it
// would otherwise spend most of its time waiting for memory on a GPU. Zeros follow the list, for it to read
// past the end.
struct Share { int member, members; };
#define ALONE (Share{0, 1})
#define SPANS_AT_ONCE 4
#define RUN (SPANS_AT_ONCE * LANES)
#define EACH_SPAN(at, count, share)                                                  \
  for (int run = share.member * RUN; run < (count); run += share.members * RUN)      \
    UNROLL for (int span = 0, at = run; span < SPANS_AT_ONCE; span++, at += LANES)

// A block's atoms in scratch, relative to its first, and the test of right atoms against them.
#define LEFT_BOX (4 * BLOCK)  // kept here, the box takes no registers
#define LEFT_WORDS (LEFT_BOX + 12)

// Each row of `left` becomes -2 a and |a|^2, so that a squared distance takes three operations.
FN vec3 load_left(const DEVICE float* rows, int block, const DEVICE float* box, vint lane, Scratch left) {
  const vec3 origin = xyz(load_row(rows, BLOCK * block));
  UNROLL for (int first = 0; first < BLOCK; first += LANES) {
    const vint i = (first + lane) & (BLOCK - 1);
    const vbool own = first + lane < BLOCK;
    const vvec3 a = xyz(gather_rows(rows, BLOCK * block + i)) - in_all_lanes(origin);
    scatter(left, 4 * i, a.x * -2.f, own), scatter(left + 1, 4 * i, a.y * -2.f, own);
    scatter(left + 2, 4 * i, a.z * -2.f, own), scatter(left + 3, 4 * i, squared_length(a), own);
  }
  UNROLL for (int k = 0; k < 9; k += LANES)
    store(left + LEFT_BOX + k, lane, gather(box, min(k + lane, vint(8))), k + lane < 9);
  group_barrier();
  return origin;
}

// Whether b, relative to the origin, is within `reach` of a left atom. Rounding errs towards yes.
// Both passes of the search must get the same answer, so no product is left for a compiler to fuse.
FN vbool near_left(const SHARED float* left, vvec3 b, float reach) {
  vfloat least[2];
  UNROLL for (int i = 0; i < BLOCK; i++) {
    const SHARED float* a = left + 4 * i;
    const vfloat d = fma(b.x, vfloat(a[0]), fma(b.y, vfloat(a[1]), fma(b.z, vfloat(a[2]), vfloat(a[3]))));
    least[i & 1] = i < 2 ? d : min(d, least[i & 1]);
  }
  return fma(squared_length(b), vfloat(1.f - 2e-6f), min(least[0], least[1])) < reach * reach * (1.f + 2e-6f);
}

// `position` of each entry's atom, in the entry's image.
FN vvec3 in_image(vvec3 position, vint entry, const SHARED float* left) {
  const SHARED float* m = left + LEFT_BOX;
  return shifted(position, entry_image(entry), Matrix{{m[0], m[1], m[2]}, {m[3], m[4], m[5]}, {m[6], m[7], m[8]}});
}
FN vbool has_image(vint entry) { return (entry >> SLOT_BITS) != NO_IMAGE; }

// The position of each entry's atom, in its image and relative to the origin, and the row's w.
FN vrow gather_right(const DEVICE float* rows, vint entry, const SHARED float* left, vec3 origin) {
  const vrow r = gather_rows(rows, entry & SLOT_MASK);
  vvec3 b = xyz(r);
  if (any(has_image(entry))) b = in_image(b, entry, left);
  return with_w(b - in_all_lanes(origin), r.w);
}

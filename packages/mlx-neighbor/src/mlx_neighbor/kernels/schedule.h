// The layout of a schedule, as kernels see it. docs/schedule.md is the contract.
#define BLOCK 8            // left atoms in a block
#define SLOT_BITS 24       // an entry is a slot, and above it an image
#define SLOT_MASK 0xffffff
#define NO_IMAGE 21        // two bits an axis hold the image plus one
#define FAR_AWAY 1e15f     // where padding sits; its square is still finite

template <class T> FN T encoded_image(T a, T b, T c) { return (a + 1) | ((b + 1) << 2) | ((c + 1) << 4); }

FN vvec3 entry_image(vint entry) {
  const vint code = entry >> SLOT_BITS;
  return {to_float((code & 3) - 1), to_float(((code >> 2) & 3) - 1), to_float((code >> 4) - 1)};
}

// An atom's place is its slot and the image that brought it into the box when it was sorted.
// After the atoms' places come those of the padding, whose slots must hold `padding_row()`.
FN vint place_slot(vrow place) { return to_int(place.x); }
FN vrow padding_row() { return {FAR_AWAY, FAR_AWAY, FAR_AWAY, 0.f}; }
template <class T> FN Vec3<T> packed_position(Vec3<T> position, Vec3<T> correction, Row<T> place, Matrix box) {
  return shifted(position, Vec3<T>{place.y, place.z, place.w}, box) + correction;
}

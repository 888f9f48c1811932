// Positions in a schedule's order and images. One item owns one row of `places`.
// If the schedule has another number of atoms than `count`, every row is NaN.
#include "schedule.h"
#include "read_atom.h"
#include "other_count.h"

KERNEL pack_rows(Item item, IN(float) positions, IN(float) corrections, IN(float) weights, IN(float) header,
                 IN(int) atoms, IN(float) places, OUT(float) rows, int count, int slots, int width, int corrected) {
  const row place = load_row(places, item);
  row packed = {FAR_AWAY, FAR_AWAY, FAR_AWAY, 0.f};
  if (item < count) {
    const vec3 image = {place.y, place.z, place.w};
    packed = with_w(atom_in_image(positions, corrections, width, corrected, item, image, load_matrix(header)),
                    weights[item]);
  }
  if (has_other_count(atoms, places, count, slots)) packed = with_w(xyz(packed) * not_a_number(), 0.f);
  store_row(rows, to_int(place.x), packed);
}

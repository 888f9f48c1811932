// Positions in a schedule's order and images. One item owns one row of `places`.
#include "schedule.h"
#include "wrap.h"

KERNEL pack_rows(Item item, IN(float) positions, IN(float) corrections, IN(float) weights, IN(float) header,
                 IN(float) places, OUT(float) rows, int count, int width, int corrected) {
  const row place = load_row(places, item);
  row packed = {FAR_AWAY, FAR_AWAY, FAR_AWAY, 0.f};
  if (item < count) {
    const vec3 correction = where(corrected != 0, read_atom(corrections, item, width), vec3{0.f, 0.f, 0.f});
    packed = with_w(packed_position(read_atom(positions, item, width), correction, place, load_matrix(header)),
                    weights[item]);
  }
  store_row(rows, to_int(place.x), packed);
}

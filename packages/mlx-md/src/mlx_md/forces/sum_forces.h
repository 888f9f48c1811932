// One item owns one atom. "program" adds each array, which is by atom or by slot, to its total.
#define BY_ATOM(array) total = total + xyz(load_row(array, atom));
#define BY_SLOT(array) total = total + xyz(load_row(array, to_int(places[4 * atom])));

KERNEL sum_forces(Item atom, IN(float) places,
#include "inputs"
                  OUT(float) totals) {
  vec3 total = {0.f, 0.f, 0.f};
#include "program"
  store_row(totals, atom, with_w(total, 0.f));
}

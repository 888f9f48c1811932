// Each atom's `columns` values in its slot. Padding repeats those of the last of the `count` atoms.
// One item owns one slot. If the schedule has another number of atoms, every value is NaN.
#include "other_count.h"

KERNEL pack_values(Item slot, IN(float) values, IN(int) atoms, IN(float) places, OUT(float) by_slot, int columns,
                   int count, int slots) {
  const bool wrong = has_other_count(atoms, places, count, slots) || count == 0;
  const int atom = atoms[slot] < 0 ? count - 1 : atoms[slot];
  for (int k = 0; k < columns; k++) by_slot[slot * columns + k] = wrong ? not_a_number() : values[atom * columns + k];
}

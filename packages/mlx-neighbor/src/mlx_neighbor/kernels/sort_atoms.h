// Moves each atom to its slot, so that atoms of a bucket lie together. One item owns one atom.
// `sorted` has a row of `stride` for each field.
#include "grid.h"

KERNEL sort_atoms(Item atom, IN(int) located, IN(int) starts, OUT(int) sorted, int stride) {
  const DEVICE int* own = located + FIELDS * atom;
  const int slot = starts[own[BUCKET]] + own[ATOM];
  UNROLL for (int field = 0; field < ATOM; field++) sorted[field * stride + slot] = own[field];
  sorted[ATOM * stride + slot] = atom;
}

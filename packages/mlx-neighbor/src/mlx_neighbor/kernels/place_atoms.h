// Gives every atom its slot, and fills the other slots with padding. The first items own an atom
// each. A later one owns up to one of the BLOCK - 1 pads that may end a column, and the slot of its
// own number if that lies past the last column. `firsts` are the running sums of scan_columns' sizes.
#include "schedule.h"
#include "read_atom.h"
#include "binning.h"

FN void pad(int slot, int place, DEVICE int* atoms, DEVICE float* places, DEVICE float* rows,
            DEVICE float* reference) {
  atoms[slot] = -1;
  store_row(places, place, row{to_float(slot), 0.f, 0.f, 0.f});
  store_row(rows, slot, row{FAR_AWAY, FAR_AWAY, FAR_AWAY, 0.f});
  store_row(reference, slot, row{0.f, 0.f, 0.f, -1.f});
}

KERNEL place_atoms(Item item, IN(float) positions, IN(float) corrections, IN(float) weights, IN(float) box,
                   IN(int) binning, IN(int) starts, IN(int) firsts, OUT(int) atoms, OUT(float) places,
                   OUT(float) rows, OUT(float) reference, int count, int width, int corrected, int columns,
                   int nc) {
  if (item < count) {
    const DEVICE int* own = binning + columns * nc + BINNING_WORDS * item;
    const int cell = max(own[CELL], -1 - own[CELL]), column = cell / nc;
    const int slot = firsts[column] + starts[cell + column] + own[RANK];
    const Matrix vectors = load_matrix(box);
    const vec3 image = {as_float(own[IMAGE]), as_float(own[IMAGE + 1]), as_float(own[IMAGE + 2])};
    // A lost atom has no reference, so the list counts as expired wherever that atom goes.
    const vec3 position = atom_in_image(positions, corrections, width, corrected, item, image, vectors) *
                          (own[CELL] < 0 ? not_a_number() : 1.f);
    atoms[slot] = item;
    store_row(places, item, row{to_float(slot), image.x, image.y, image.z});
    store_row(rows, slot, with_w(position, weights[item]));
    store_row(reference, slot, with_w(times(position, inverse(vectors)), to_float(column)));
    return;
  }
  if (item >= firsts[columns]) pad(item, item, atoms, places, rows, reference);
  const int column = (item - count) / (BLOCK - 1), k = (item - count) % (BLOCK - 1);
  if (column < columns && k < (-starts[column * (nc + 1) + nc] & (BLOCK - 1))) {
    const int end = firsts[column + 1], atoms_through = firsts[columns + column + 1] - firsts[columns];
    pad(end - 1 - k, count + end - atoms_through - 1 - k, atoms, places, rows, reference);
  }
}

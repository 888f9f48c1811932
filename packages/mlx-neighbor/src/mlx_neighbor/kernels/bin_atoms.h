// Counts the atoms in each cell: na x nb columns along the third box vector, each of nc bins.
// `tally` is the counts, then for each atom its cell and its rank there. One item owns one atom.
#include "schedule.h"
#include "wrap.h"

FN int bin(float fraction, int bins) { return to_int(clamp(fraction * bins, 0.f, bins - 1.f)); }

KERNEL bin_atoms(Item atom, IN(float) positions, IN(float) corrections, IN(float) box, ATOMIC(int) tally,
                 int width, int corrected, int na, int nb, int nc) {
  const int cells = na * nb * nc;
  const vec3 f = wrap(positions, corrections, width, corrected, atom, load_matrix(box)).fraction;
  // Lost atoms are scattered, as all of them in one cell would make the search quadratic.
  const int cell = is_inside(f) ? (bin(f.x, na) * nb + bin(f.y, nb)) * nc + bin(f.z, nc) : atom % cells;
  tally[cells + 2 * atom] = cell;
  tally[cells + 2 * atom + 1] = atomic_add(tally + cell, 1);
}

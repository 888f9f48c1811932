// Chooses each atom's image and cell, for all later kernels, and counts the atoms in each cell. There
// are na x nb columns along the third box vector, each of nc bins. One item owns one atom.
//
// Rounding may leave an atom outside the box by `overhang`, which the search allows for. One that is
// further out, or NaN, is lost: float32 cannot say where in the box it is.
#include "schedule.h"
#include "read_atom.h"
#include "binning.h"
#include "region.h"

FN int bin(float fraction, int bins) { return to_int(clamp(fraction * bins, 0.f, bins - 1.f)); }

KERNEL bin_atoms(Item atom, IN(float) positions, IN(float) corrections, IN(float) box, ATOMIC(int) binning,
#include "region input"
                 int width, int corrected, int na, int nb, int nc, float overhang) {
  const Matrix vectors = load_matrix(box), back = inverse(vectors);
  vec3 image = {0.f, 0.f, 0.f};
#if OPEN
  vec3 f = times(atom_in_image(positions, corrections, width, corrected, atom, image, vectors), back);
  const bool found = dot(f, f) < 1e20f;
#else
#if REGION
  const vec3 corner = load_vec3(region, 0) - vec3{0.5f, 0.5f, 0.5f};  // of the box around the region
#define FROM_CORNER(f) (f - corner)
#else
#define FROM_CORNER(f) f
#endif
  // The fraction of a distant atom is coarse, so its image may need a second choice.
  vec3 f = FROM_CORNER(times(load_vec3(positions + atom * width, 0), back));
  for (int pass = 0; pass < 2; pass++) {
    image = image - vec3{floor(f.x), floor(f.y), floor(f.z)};
    f = FROM_CORNER(times(atom_in_image(positions, corrections, width, corrected, atom, image, vectors), back));
    if (min(min(f.x, f.y), f.z) >= 0.f && max(max(f.x, f.y), f.z) <= 1.f) break;
  }
  const vec3 outside = times(f - vec3{clamp(f.x, 0.f, 1.f), clamp(f.y, 0.f, 1.f), clamp(f.z, 0.f, 1.f)}, vectors);
  const bool found = dot(outside, outside) <= overhang * overhang;
#if REGION
  f = f + corner;
#endif
#endif
#if REGION
  f = in_region(f, region);
#endif

  // Lost atoms are scattered, as all of them in one cell would make the search quadratic.
  const int cells = na * nb * nc;
  const int cell = found ? (bin(f.x, na) * nb + bin(f.y, nb)) * nc + bin(f.z, nc) : atom % cells;
  DEVICE int* own = binning + cells + BINNING_WORDS * atom;
  own[CELL] = found ? cell : -1 - cell;
  own[RANK] = atomic_add(binning + cell, 1);
  own[IMAGE] = as_int(image.x), own[IMAGE + 1] = as_int(image.y), own[IMAGE + 2] = as_int(image.z);
}

// Wraps each atom into its cell, and counts it into its bucket. One item owns one atom, and also passes
// on the note of the system that has its number.
//
// `sizes` is the atoms in each bucket, then those that are left out, and after some slack the gravest
// note and a measure of the distance tests to come. `batch`, `species` and `roles` are read if flagged.
#include "grid.h"

// The tests are counted in units of this many, so that only crowded bins add to the one count.
#define TESTS_UNIT 16384.f

KERNEL locate_atoms(Item atom, IN(float) positions, IN(float) positions_low, IN(float) grids, IN(int) batch,
                    IN(int) species, IN(int) roles, OUT(int) located, ATOMIC(int) sizes, int atoms, int systems,
                    int buckets, int note_at, int fine, int batched, int own_grids, int kinds, int more_kinds,
                    int has_roles, float scale, float furthest, float max_tests) {
  DEVICE int* note = sizes + note_at;
  if (atom < systems) atomic_max(note, to_int(grids[atom * GRID_WORDS + NOTE]));
  if (atom >= atoms) return;

  const int system = batched ? batch[atom] : 0, given_kind = kinds ? species[atom] : 0;
  const int kind = more_kinds ? min(given_kind, kinds - 1) : given_kind;
  const bool exists = system >= 0 && system < (own_grids ? systems : 2147483647);
  const DEVICE float* grid = grids + (own_grids && exists ? system * GRID_WORDS : 0);
  FineVector x = load_position(positions, positions_low, fine != 0, atom, scale);
  const int role = has_roles ? roles[atom] : 2;
  int problem = !exists ? BAD_BATCH : kind < 0 || kind >= max(kinds, 1) ? BAD_SPECIES : 0;
  if (!(largest(load_vec3(positions, atom)) <= furthest)) problem = BAD_POSITION;

  DEVICE int* own = located + FIELDS * atom;
  ivec3 bin = {0, 0, 0}, image = {0, 0, 0};
  bool placed = role > 0 && problem == 0 && grid[NOTE] < BAD_BOX;
  if (placed) {
    const Matrix to_bins = load_matrix(grid + TO_BINS);
    vec3 coarse = origin().high, along = times(x.high, to_bins);
    // Nearer the origin, rounding is within the margin by which bins are wider than the cutoff.
    if (largest(x.high) > 500.f) {
      coarse = rounded(along);
      const FineVector rest = plus_multiples(x, -coarse, load_fine_matrix(grid + EDGES));
      along = times(rest.high + rest.low, to_bins);
    }
    placed = largest(coarse) + largest(along) < 1e9f;
    if (placed) {
      const ivec3 bins = integers(load_vec3(grid + BINS, 0));
      bin = integers(coarse) + integers({floor(along.x), floor(along.y), floor(along.z)});
      image = {-image_of(bin.x, bins.x), -image_of(bin.y, bins.y), -image_of(bin.z, bins.z)};
      bin = {bin.x + image.x * bins.x, bin.y + image.y * bins.y, bin.z + image.z * bins.z};
    }
    if (image.x != 0 || image.y != 0 || image.z != 0) {
      const vec3 n = floats(image);
      const Matrix steps = load_matrix(grid + STEPS);
      const float most = abs(n.x) * largest(steps.a) + abs(n.y) * largest(steps.b) + abs(n.z) * largest(steps.c);
      placed = largest(n) < 16777216.f && most < 536870912.f;
      if (placed) x = plus_multiples(x, n, load_fine_matrix(grid + CELL)), image = in_box_vectors(image, grid);
    }
    if (!placed) problem = TOO_MANY_BOXES_AWAY;
  }

  const int bucket = placed ? bucket_of(system, bin.x, bin.y, bin.z, buckets) : buckets;
  const int rank = atomic_add(sizes + bucket, 1);
  if (placed && role == 2) {
    const float looked_at = (2.f * grid[SPANS] + 1.f) * (2.f * grid[SPANS + 1] + 1.f) * (2.f * grid[SPANS + 2] + 1.f);
    const float tests = min(to_float(2 * rank + 1) * looked_at, 2.f * max_tests) * (1.f / TESTS_UNIT);
    if (tests >= 1.f && to_float(atomic_add(note + 1, to_int(tests))) + tests > max_tests * (1.f / TESTS_UNIT))
      problem = TOO_MANY_TESTS;
    if (looked_at > MAX_IMAGES) problem = TOO_MANY_IMAGES;
  }
  if (problem != 0 && role > 0) atomic_max(note, problem);

  if (!placed) x = origin();
  const Fixed place = fixed_point(x);
  own[PLACE] = to_int(place.x), own[PLACE + 1] = to_int(place.y), own[PLACE + 2] = to_int(place.z);
  own[BIN] = bin.x, own[BIN + 1] = bin.y, own[BIN + 2] = bin.z, own[SYSTEM] = placed ? system : 0;
  own[IMAGE] = image.x, own[IMAGE + 1] = image.y, own[IMAGE + 2] = image.z;
  own[SPECIES] = kind, own[ROLE] = placed ? role : 0, own[ATOM] = rank, own[BUCKET] = bucket;
}

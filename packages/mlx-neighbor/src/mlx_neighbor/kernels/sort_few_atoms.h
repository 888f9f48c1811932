// The first four launches of a search as one, by a single item. For a few atoms on a CPU, a launch costs
// more than its work. The fragments are those kernels as functions, and the arguments are theirs.
#include "grid.h"
#include "plan_grids"
#include "locate_atoms"
#include "sort_atoms"

KERNEL sort_few_atoms(Item only, IN(float) boxes, IN(float) boxes_low, IN(int) flags, IN(float) positions,
                      IN(float) positions_low, IN(int) batch, IN(int) species, IN(int) roles, OUT(float) grids,
                      OUT(int) located, OUT(int) starts, OUT(int) sorted, int box_words, int fine_box, int lengths,
                      int flag_words, int axes, int shared_by_a_batch, int atoms, int systems, int buckets, int note_at,
                      int fine, int batched, int own_grids, int kinds, int more_kinds, int has_roles, int stride,
                      float scale, float reach, float least_bin, float longest, float furthest, float max_tests) {
  for (int system = 0; system < systems; system++)
    plan_grids(system, boxes, boxes_low, flags, grids, box_words, fine_box, lengths, flag_words, axes, shared_by_a_batch,
               scale, reach, least_bin, longest);
  // `starts` first holds the sizes, and keeps their note.
  for (int k = 0; k < note_at + 2; k++) starts[k] = 0;
  for (int atom = 0; atom < max(atoms, systems); atom++)
    locate_atoms(atom, positions, positions_low, grids, batch, species, roles, located, starts, atoms, systems, buckets,
                 note_at, fine, batched, own_grids, kinds, more_kinds, has_roles, scale, furthest, max_tests);
  for (int bucket = 0, total = 0; bucket <= buckets; bucket++) {
    const int size = starts[bucket];
    starts[bucket] = total, total += size;
  }
  starts[buckets + 1] = starts[note_at] >= BAD_BOX ? -1 : atoms;
  for (int atom = 0; atom < atoms; atom++) sort_atoms(atom, located, starts, sorted, stride);
}

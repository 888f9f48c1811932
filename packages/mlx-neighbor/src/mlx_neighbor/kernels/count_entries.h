// The first pass of the search: the words that each block needs. One group owns one block.
#include "search.h"

KERNEL count_entries(Group block, vint lane, Scratch scratch, IN(float) rows, IN(float) reference,
                     IN(float) places, IN(int) atoms, IN(int) offsets, IN(int) partners, IN(int) starts,
                     IN(int) firsts, IN(float) stencil, IN(float) box, OUT(int) sizes, OUT(int) counts,
                     OUT(int) modes, int na, int nb, int nc, int stencil_rows, int cached_masks, int cached_visits,
                     float reach) {
  const Found found = search<false>(block, lane, scratch, rows, reference, places, atoms, offsets, partners, starts,
                                    firsts, stencil, Columns{na, nb, nc, stencil_rows}, box, reach,
                                    Room{cached_masks, cached_visits},
                                    modes + 2 * block * (cached_masks + cached_visits), Found{0, 0, 0});
  store(sizes + block, lane, vint(2 * found.masked + found.plain), lane == 0);
  store(counts + 2 * block, lane, where(lane == 0, vint(found.masked), vint(found.visits)), lane < 2);
}

// The first pass of the search: the words that each block needs. One group owns one block.
#include "search.h"

KERNEL count_entries(Group block, vint lane, Scratch scratch, IN(float) rows, IN(float) reference,
                     IN(float) places, IN(int) atoms, IN(int) offsets, IN(int) partners, IN(int) starts,
                     IN(int) ends, IN(float) stencil, IN(float) box, OUT(int) sizes, OUT(int) masked,
                     OUT(int) modes, int na, int nb, int nc, int stencil_rows, int cached,
                     float reach) {
  const Found found = search<false>(block, lane, scratch, rows, reference, places, atoms, offsets, partners, starts,
                                    ends + na * nb, stencil, Columns{na, nb, nc, stencil_rows}, box,
                                    reach, cached, atoms, modes + block * cached, Found{0, 0});
  store(sizes + block, lane, vint(2 * found.masked + found.plain), lane == 0);
  store(masked + block, lane, vint(found.masked), lane == 0);
}

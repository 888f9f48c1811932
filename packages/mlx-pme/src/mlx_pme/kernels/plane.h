// What the transforms of a plane of constant x share.
//
// The real transform is the one along y. The lines at z and z + PAIRS go through it as the real and
// imaginary parts of one complex line, and symmetry tells them apart. A team has WIDTH such pairs:
// a tile of NY rows, which is turned into one of 2 WIDTH rows and KY = NY / 2 + 1 columns. If that is
// the WHOLE plane, the team also transforms along z. The spectrum is (NX, NZ, KY).
#include "tile.h"

#define PAIRS ((NZ + 1) / 2)
#define KY (NY / 2 + 1)
#define PARTS ((PAIRS + WIDTH - 1) / WIDTH)
#define WHOLE (PARTS == 1)

// Offsets in the tables: two sets of twiddles, then the rows that hold the frequencies ky and -ky.
#define Y_TWIDDLES 0
#define Z_TWIDDLES (2 * NY)
#define ROW_OF_PLUS (Z_TWIDDLES + (WHOLE ? 2 * NZ : 0))
#define ROW_OF_MINUS (ROW_OF_PLUS + KY)

// The z of a row of the turned tile, or NZ if it has none.
FN int z_of_row(int i, int first_pair) {
  const int pair = first_pair + (i < WIDTH ? i : i - WIDTH);
  return pair >= PAIRS ? NZ : i < WIDTH ? pair : pair + PAIRS;
}

// Moves WIDTH columns of a spectrum, seen as (slabs, LENGTH, COLUMNS), to a tile and back.
#include "tile.h"

#define PARTS ((COLUMNS + WIDTH - 1) / WIDTH)

struct Columns { Tile data; int first, start; };  // the first column, and its index in the spectrum

FN Columns columns_of(int team, Scratch s) {
  const int first = team % PARTS * WIDTH;
  return {tile(s + TABLES, LENGTH, STRIPS(WIDTH) * STRIP), first, team / PARTS * LENGTH * COLUMNS + first};
}

FN void load_columns(Columns c, const DEVICE float* spectrum, Scratch s, const DEVICE float* tables, Worker w) {
  Complex loaded[ROUNDS(LENGTH, WIDTH)];
  EACH_ROUND(LENGTH, WIDTH) {
    const Task t = task<LENGTH, WIDTH>(w, turn);
    loaded[turn] = load_spectrum(spectrum, c.start + t.row * COLUMNS + t.column, w);
  }
  load_tables(s, tables, w);
  EACH_ROUND(LENGTH, WIDTH) {
    const Task t = task<LENGTH, WIDTH>(w, turn);
    if (t.own) put(c.data, t.row, t.column, w, loaded[turn]);
  }
  team_barrier();
}

FN void store_columns(Columns c, DEVICE float* spectrum, Worker w) {
  EACH_ROUND(LENGTH, WIDTH) {
    const Task t = task<LENGTH, WIDTH>(w, turn);
    const Complex v = get(c.data, t.row, t.column, w);
    const vbool exists = t.column + w.lane < min(WIDTH, COLUMNS - c.first);
    if (t.own) store_spectrum(spectrum, c.start + t.row * COLUMNS + t.column, w, v, exists);
  }
}

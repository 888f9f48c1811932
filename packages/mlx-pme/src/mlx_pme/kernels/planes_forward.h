// From the charges on the mesh to their transform along y, and along z if a team has a whole plane.
#include "plane.h"

// Also takes in the charges that were spread past the end of the line.
FN vfloat load_folded(const DEVICE float* line, int z, Worker w) {
  vfloat value = load(line + z, w.lane);
  if (z < PITCH - NZ) value += where(z + w.lane < PITCH - NZ, load(line + NZ + z, w.lane), vfloat(0.f));
  return where(z + w.lane < NZ, value, vfloat(0.f));
}

KERNEL planes_forward(Team team, int member, vint lane, Scratch s, IN(float) mesh, IN(float) tables,
                      OUT(float) spectrum) {
  const Worker w = worker(member, lane);
  const int x = team / PARTS, first_pair = team % PARTS * WIDTH;
  const Tile lines = tile(s + TABLES, NY, LINES_PITCH), turned = tile(s + TABLES, 2 * WIDTH, TURNED_PITCH);

  Complex loaded[ROUNDS(NY, WIDTH)];
  EACH_ROUND(NY, WIDTH) {
    const Task t = task<NY, WIDTH>(w, turn);
    const DEVICE float* line = mesh + (x * NY + t.row) * PITCH;
    loaded[turn] = {load_folded(line, first_pair + t.column, w), load_folded(line, first_pair + t.column + PAIRS, w)};
  }
  load_tables(s, tables, w);
  EACH_ROUND(NY, WIDTH) {
    const Task t = task<NY, WIDTH>(w, turn);
    if (t.own) put(lines, t.row, t.column, w, loaded[turn]);
  }
  team_barrier();
  forward<Y_RADICES, WIDTH>(lines, s + Y_TWIDDLES, w);

  // The two tiles share their memory, so all is read before any is written.
  Complex plus[ROUNDS(WIDTH, KY)], minus[ROUNDS(WIDTH, KY)];
  EACH_ROUND(WIDTH, KY) {
    const Task t = task<WIDTH, KY>(w, turn);
    plus[turn] = get_down(lines, to_int(load_scratch(s + ROW_OF_PLUS + t.column, w.lane)), t.row);
    minus[turn] = get_down(lines, to_int(load_scratch(s + ROW_OF_MINUS + t.column, w.lane)), t.row);
  }
  team_barrier();
  EACH_ROUND(WIDTH, KY) {
    const Task t = task<WIDTH, KY>(w, turn);
    const Complex p = plus[turn] * 0.5f, m = Complex{minus[turn].re, -minus[turn].im} * 0.5f;
    if (!t.own) continue;
    put(turned, t.row, t.column, w, p + m);
    put(turned, t.row + WIDTH, t.column, w, times_minus_i(p - m));
  }
  team_barrier();
  if (WHOLE) forward<Z_RADICES, KY>(turned, s + Z_TWIDDLES, w);

  EACH_ROUND(2 * WIDTH, KY) {
    const Task t = task<2 * WIDTH, KY>(w, turn);
    const int z = z_of_row(t.row, first_pair);
    const Complex v = get(turned, t.row, t.column, w);
    if (t.own && z < NZ) store_spectrum(spectrum, (x * NZ + z) * KY + t.column, w, v, t.column + w.lane < KY);
  }
}

// The inverse of planes_forward.h, which ends in the potential on the mesh.
#include "plane.h"

// Also continues the line past its end.
FN void store_extended(DEVICE float* line, int z, Worker w, vfloat value, vbool m) {
  store(line + z, w.lane, value, m & (z + w.lane < NZ));
  if (z < PITCH - NZ) store(line + NZ + z, w.lane, value, m & (z + w.lane < PITCH - NZ));
}

KERNEL planes_backward(Team team, int member, vint lane, Scratch s, IN(float) spectrum, IN(float) tables,
                       OUT(float) mesh) {
  const Worker w = worker(member, lane);
  const int x = team / PARTS, first_pair = team % PARTS * WIDTH;
  const Tile lines = tile(s + TABLES, NY, LINES_PITCH), turned = tile(s + TABLES, 2 * WIDTH, TURNED_PITCH);

  Complex loaded[ROUNDS(2 * WIDTH, KY)];
  EACH_ROUND(2 * WIDTH, KY) {
    const Task t = task<2 * WIDTH, KY>(w, turn);
    const int z = z_of_row(t.row, first_pair);
    loaded[turn] = load_spectrum(spectrum, (x * NZ + min(z, NZ - 1)) * KY + t.column, w) * (z < NZ ? 1.f : 0.f);
  }
  load_tables(s, tables, w);
  EACH_ROUND(2 * WIDTH, KY) {
    const Task t = task<2 * WIDTH, KY>(w, turn);
    if (t.own) put(turned, t.row, t.column, w, loaded[turn]);
  }
  team_barrier();
  if (WHOLE) backward<Z_RADICES, KY>(turned, s + Z_TWIDDLES, w);

  // The two tiles share their memory, so all is read before any is written.
  Complex lower[ROUNDS(KY, WIDTH)], upper[ROUNDS(KY, WIDTH)];
  EACH_ROUND(KY, WIDTH) {
    const Task t = task<KY, WIDTH>(w, turn);
    const vint pair = min(t.column + w.lane, vint(WIDTH - 1));
    lower[turn] = get_down(turned, pair, t.row);
    upper[turn] = get_down(turned, pair + WIDTH, t.row);
  }
  team_barrier();
  EACH_ROUND(KY, WIDTH) {
    const Task t = task<KY, WIDTH>(w, turn);
    const Complex a = lower[turn], b = upper[turn];
    if (!t.own) continue;
    put(lines, to_int(s[ROW_OF_PLUS + t.row]), t.column, w, {a.re - b.im, a.im + b.re});
    put(lines, to_int(s[ROW_OF_MINUS + t.row]), t.column, w, {a.re + b.im, b.re - a.im});
  }
  team_barrier();
  backward<Y_RADICES, WIDTH>(lines, s + Y_TWIDDLES, w);

  EACH_ROUND(NY, WIDTH) {
    const Task t = task<NY, WIDTH>(w, turn);
    const Complex v = get(lines, t.row, t.column, w);
    const vbool exists = t.column + w.lane < min(WIDTH, PAIRS - first_pair);
    DEVICE float* line = mesh + (x * NY + t.row) * PITCH;
    if (!t.own) continue;
    store_extended(line, first_pair + t.column, w, v.re, exists);
    store_extended(line, first_pair + t.column + PAIRS, w, v.im, exists);
  }
}

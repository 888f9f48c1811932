// Three normal deviates for each row, or with UNIFORM four uniform ones. One lane owns one row.
#include "noise.h"

KERNEL draw_noise(Span first, vint lane, IN(int) clock, OUT(float) noise, int rows, int purpose) {
  const vint at = first + lane;
  scatter_rows(noise, at, UNIFORM ? uniform_row(clock, purpose, at) : with_w(gaussian(clock, purpose, at), 0.f), at < rows);
}

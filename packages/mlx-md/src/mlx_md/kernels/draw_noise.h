// Three normal deviates for each atom. One lane owns one atom.
#include "noise.h"

KERNEL draw_noise(Span first, vint lane, IN(int) clock, OUT(float) noise, int atoms, int purpose) {
  const vint atom = first + lane;
  scatter_rows(noise, atom, with_w(gaussian(clock, purpose, atom), 0.f), atom < atoms);
}

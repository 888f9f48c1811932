// From the half spectra of the charges to those of the potential, for meshes of any size.
//
// A group owns a line along z, and a lane a real or an imaginary part. `moduli` has the inverse spline moduli of
// the three axes, end to end. A line's share of the derivative by strain goes to two rows of `strains`, or four
// with their changes. A Nyquist frequency is taken with either sign, as in ../along_x.h.
#include "layout.h"
#include "wave.h"

FN vfloat frequency(vint k, int size, int nyquist) {
  return to_float(where(k + k == size, k * nyquist, where(k + k < size, k, k - size)));
}

KERNEL influence(Group line, vint lane, Scratch unused, IN(float) given, IN(float) moduli, IN(float) boxes,
                 IN(float) box_changes, OUT(float) spectrum, OUT(float) strains, int nx, int ny, int nz, int floats,
                 float width, float factor, int power, float per_a, float per_b, float per_c) {
  const int x = line / ny % nx, y = line % ny, length = 2 * (nz / 2 + 1);
  const Cell cell = load_cell(boxes, box_changes, line / (nx * ny));
  const vec3 edges = norms(cell.box);
  const bool outgrown = !cell.open && (edges.x * per_a > 1.f || edges.y * per_b > 1.f || edges.z * per_c > 1.f);
  const float constant_part = outgrown ? not_a_number() : cell.open ? 0.f : factor;
  const num scale = cell.per_volume * (constant_part * moduli[x] * moduli[nx + y]);
  const float size = to_float(nx) * to_float(ny) * to_float(nz);  // MLX's inverse transform divides by it
  const vnum zero = fixed(vfloat(0.f));
  Strain<vnum> strain = {thrice(zero), thrice(zero)};

  for (int first = 0; first < length; first += LANES) {
    const vbool exists = first + lane < length;
    const vint place = min(first + lane, vint(length - 1)), z = place >> 1, at = place + line * length;
    const vnum part = BOTH(gather(given, at), gather(given + floats, at));
    const vnum scaled = part * scale * gather(moduli + nx + ny, z);
    // A wave stands for its opposite too, unless that is in the half spectrum as well.
    const vnum power_of_part = part * scaled * where((z == 0) | (z + z == nz), vfloat(0.5f), vfloat(1.f));
    vnum weight = zero;
    for (int nyquist = -1; nyquist <= 1; nyquist += 2) {
      const vvec3 k = {frequency(vint(x), nx, nyquist), frequency(vint(y), ny, nyquist), frequency(z, nz, nyquist)};
      const Wave wave = wave_of(k, cell, width, power, exists);
      weight = weight + wave.weight;
      strain = plus_wave(strain, wave, power_of_part);
    }
    const vnum result = scaled * weight * size;
    store(spectrum + line * length + first, lane, result.v, exists);
    if (DUAL) store(spectrum + floats + line * length + first, lane, ANSWER(result), exists);
  }
  scatter_numbers(strains, vint(2 * (1 + DUAL) * line), 2, summed_row(strain.diagonal), lane == 0);
  scatter_numbers(strains, vint(2 * (1 + DUAL) * line + 1), 2, summed_row(strain.off), lane == 0);
}

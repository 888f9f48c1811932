// The second half of a plain Ewald sum: each atom's force, and half its charge times the potential.
// One group owns one atom, and a lane every LANES-th of the waves that structure_factors.h wrote.
#include "waves.h"

KERNEL wave_forces(Group atom, vint lane, Scratch unused, IN(float) rows, IN(float) waves, OUT(float) result,
                   int count) {
  const row own = load_row(rows, atom);
  vvec3 field = {0.f, 0.f, 0.f};
  vfloat potential = 0.f;
  for (int first = 0; first < count; first += LANES) {
    const vint k = min(first + lane, vint(count - 1));
    const vvec3 wave = xyz(gather_rows(waves, 2 * k));
    const vrow part = gather_rows(waves, 2 * k + 1);
    const Two<vfloat> at = phase(wave, in_all_lanes(xyz(own)));
    const vbool real = first + lane < count;
    potential += where(real, part.x * at.x + part.y * at.y, vfloat(0.f));
    field = field + wave * where(real, part.x * at.y - part.y * at.x, vfloat(0.f));
  }
  const vec3 force = vec3{lane_sum(field.x), lane_sum(field.y), lane_sum(field.z)} * (6.28318530717959f * own.w);
  const float energy = 0.5f * own.w * lane_sum(potential);
  scatter_rows(result, vint(atom), with_w(in_all_lanes(force), energy), lane == 0);
}

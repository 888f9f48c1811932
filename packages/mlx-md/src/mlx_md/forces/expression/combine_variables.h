// The chain rule. Every span finishes the variables' sums and computes the expression. A lane then
// weights its atom's forces by the slopes. The energy is in the w of the first atom.
#include "functions"

#define PARTS 32

FN float total_of(const DEVICE float* parts, vint lane) {
  vfloat sum = 0.f;
  UNROLL for (int at = 0; at < PARTS; at += LANES) sum += load(parts + at, lane);
  return lane_sum(sum);
}

// A variable on which the energy does not depend here adds nothing, whatever its own forces are.
#define VARIABLE(k, rows) force = where(slopes[k] != 0.f, force + xyz(gather_rows(rows, atom)) * slopes[k], force);

KERNEL combine_variables(Span first, vint lane,
#include "inputs"
                         IN(float) parts, IN(float) box, IN(float) data, OUT(float) forces, int atom_count) {
  vfloat values[VARIABLES], slopes[VARIABLES], energy;
  UNROLL for (int k = 0; k < VARIABLES; k++) values[k] = total_of(parts + k * PARTS, lane);
#include "statements"
  const vint atom = min(lane + first, vint(atom_count - 1));
  vvec3 force = in_all_lanes(vec3{0.f, 0.f, 0.f});
#include "variables"
  scatter_rows(forces, atom, with_w(force, where(atom == 0, energy, vfloat(0.f))), lane + first < atom_count);
}

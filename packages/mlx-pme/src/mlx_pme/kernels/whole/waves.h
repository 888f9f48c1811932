// The reciprocal sum over wave vectors, which for a small structure is quicker than a mesh.
//
// The waves are those up to the length `reach`, of each two opposite ones only one, so their number follows the
// box. `parts` groups share a structure's lines of waves along the third reciprocal vector. A group takes a few
// waves of a line at a time: it sums their structure factors over the atoms, a lane each, and then goes over
// the atoms again to add their potentials and gradients.
#include "layout.h"
#include "wave.h"

#define FEW (LANES < 16 ? LANES : 16)
#define EACH_WAVE UNROLL for (int n = 0; n < FEW; n++) if (n < count)

struct Phase { vfloat c, s; };

// The cosine and sine of 2 pi `turns`, from Taylor's series for half the angle.
FN Phase phase(vfloat turns) {
  const vfloat x = (turns - rint(turns)) * (0.5f * TWO_PI), y = x * x;
  vfloat s = 1.f, c = 1.f;
  UNROLL for (int k = 12; k > 0; k -= 2) {
    s = 1.f - s * (y * (1.f / to_float(k * (k + 1))));
    c = 1.f - c * (y * (1.f / to_float(k * (k - 1))));
  }
  s *= x;
  return {1.f - 2.f * s * s, 2.f * s * c};
}

// Some atoms' phases in one wave, and the step to the next of the line.
struct Walk { vnum angle, step; Phase now, next; };
FN Walk walk_from(vnum3 f, vec3 k) {
  const vnum turns = f.x * k.x + f.y * k.y + f.z * k.z;
  return {turns * TWO_PI, f.z * TWO_PI, phase(turns.v), phase(f.z.v)};
}
FN Walk stepped(Walk w) {
  const Phase a = w.now, b = w.next;
  return {w.angle + w.step, w.step, {a.c * b.c - a.s * b.s, a.s * b.c + a.c * b.s}, b};
}
FN vnum cosine(Walk w) { return chain(w.angle, w.now.c, -w.now.s); }
FN vnum sine(Walk w) { return chain(w.angle, w.now.s, w.now.c); }

KERNEL waves(Group group, vint lane, Scratch unused, IN(float) slots, IN(int) starts, IN(float) boxes,
             IN(float) box_changes, SUM(float) term, int atoms, int parts, float reach, float width, float factor,
             int power, float most_waves) {
  const int structure = group / parts, start = starts[structure], end = starts[structure + 1];
  const Cell cell = load_cell(boxes, box_changes, structure);
  if (cell.open || start == end) return;
  const vnum zero = fixed(vfloat(0.f));
  const vec3 highest = norms(cell.box) * reach, along = values(cell.reciprocal.z);
  if (!((highest.x + 1.f) * (highest.y + 1.f) * (highest.z + 1.f) <= most_waves)) {
    add_rows(term, vint(start), with_w(in_all_lanes(thrice(0.f)), not_a_number()), lane == 0);
    return;
  }
  const int ky = to_int(highest.y), lines = (to_int(highest.x) + 1) * (2 * ky + 1);
  const num scale = cell.per_volume * (2.f * factor);
  Strain<vnum> strain = {thrice(zero), thrice(zero)};

  for (int line = ky + group % parts; line < lines; line += parts) {
    vec3 k = {to_float(line / (2 * ky + 1)), to_float(line % (2 * ky + 1) - ky), 0.f};
    // Where the line enters and leaves the sphere.
    const vec3 foot = values(combined(k, cell.reciprocal));
    const float middle = -dot(foot, along) / dot(along, along);
    const float room = middle * middle + (reach * reach - dot(foot, foot)) / dot(along, along);
    if (!(room >= 0.f)) continue;
    const float last = floor(min(middle + sqrt(room), highest.z));

    for (k.z = line == ky ? 1.f : -floor(min(sqrt(room) - middle, highest.z)); k.z <= last; k.z += to_float(FEW)) {
      const int count = min(to_int(last - k.z) + 1, FEW);
      vnum real[FEW], imaginary[FEW];
      UNROLL for (int n = 0; n < FEW; n++) real[n] = imaginary[n] = zero;
      for (int block = start; block < end; block += LANES) {
        const vint slot = min(block + lane, vint(end - 1));
        const vnum charge = kept(block + lane < end, gather_atoms(slots, slot, atoms).w);
        Walk w = walk_from(xyz(gather_fractions(slots, slot, atoms)), k);
        EACH_WAVE {
          real[n] = real[n] + charge * cosine(w), imaginary[n] = imaginary[n] + charge * sine(w);
          w = stepped(w);
        }
      }

      vnum a = zero, b = zero;  // now a lane has a wave
      EACH_WAVE {
        a = a + kept(lane == n, to_lanes(summed(real[n])));
        b = b + kept(lane == n, to_lanes(summed(imaginary[n])));
      }
      const Wave wave = wave_of({vfloat(k.x), vfloat(k.y), to_float(lane) + k.z}, cell, width, power, lane < count);
      strain = plus_wave(strain, wave, (a * a + b * b) * scale);
      const vnum weight = wave.weight * scale * 2.f;
      a = a * weight, b = b * weight;
      num with_cosine[FEW], with_sine[FEW];
      UNROLL for (int n = 0; n < FEW; n++) with_cosine[n] = of_lane(a, n), with_sine[n] = of_lane(b, n);
      const vnum3 first = to_lanes(combined(k, cell.reciprocal)), step = to_lanes(cell.reciprocal.z);

      for (int block = start; block < end; block += LANES) {
        const vint slot = min(block + lane, vint(end - 1));
        Walk w = walk_from(xyz(gather_fractions(slots, slot, atoms)), k);
        vnum potential = zero, slope = zero, moment = zero;
        EACH_WAVE {
          const vnum turning = cosine(w) * with_sine[n] - sine(w) * with_cosine[n];
          potential = potential + cosine(w) * with_cosine[n] + sine(w) * with_sine[n];
          slope = slope + turning, moment = moment + turning * to_float(n);
          w = stepped(w);
        }
        const vnum3 gradient = (first * slope + step * moment) * (gather_atoms(slots, slot, atoms).w * TWO_PI);
        add_numbers(term, slot, 3 * atoms, with_w(gradient, potential), block + lane < end);
      }
    }
  }
  add_numbers(term, vint(atoms + start), 3 * atoms, summed_row(strain.diagonal), lane == 0);
  add_numbers(term, vint(2 * atoms + start), 3 * atoms, summed_row(strain.off), lane == 0);
}

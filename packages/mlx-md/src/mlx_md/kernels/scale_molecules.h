// The box of a volume move, and each molecule shifted with its anchor. One item owns one atom.
#include "volume_move.h"

KERNEL scale_molecules(Item atom, IN(float) positions, IN(float) corrections, IN(int) anchors, IN(float) box,
                       IN(float) proposal, IN(float) tally, OUT(float) new_positions,
                       OUT(float) new_corrections, OUT(float) new_box) {
  const float growth = move_growth(proposal, tally);
  const vec3 scale = {exp(growth * proposal[0]), exp(growth * proposal[1]), exp(growth * proposal[2])};
  const vec3 anchor = xyz(load_row(positions, anchors[atom]));
  const vec3 shift = {anchor.x * (scale.x - 1.f), anchor.y * (scale.y - 1.f), anchor.z * (scale.z - 1.f)};
  const row position = load_row(positions, atom);
  const vec3 small = xyz(load_row(corrections, atom)) + shift, sum = xyz(position) + small;
  store_row(new_positions, atom, with_w(sum, position.w));
  store_row(new_corrections, atom, with_w(small - (sum - xyz(position)), 0.f));
  if (atom == 0) {
    for (int k = 0; k < 9; k += 3)
      new_box[k] = box[k] * scale.x, new_box[k + 1] = box[k + 1] * scale.y, new_box[k + 2] = box[k + 2] * scale.z;
  }
}

// Metropolis's decision on a volume move, and the arrays of the state that it chose. One item owns one
// slot, and the atom of that number. `over_volume` is the energy that goes as 1 / V, times V.
#include "volume_move.h"

#define CHOOSE(name) store_row(name, item, load_row(accepted ? new_##name : old_##name, item));

// e^x - 1, for the small x of a move.
FN float growth_of(float x) { return x * (1.f + x * (1.f / 2 + x * (1.f / 6 + x * (1.f / 24)))); }

KERNEL decide_move(Item item, IN(float) old_positions, IN(float) new_positions, IN(float) old_corrections,
                   IN(float) new_corrections, IN(float) old_rows, IN(float) new_rows, IN(float) old_direct,
                   IN(float) new_direct, IN(float) old_mesh, IN(float) new_mesh, IN(float) old_bonded,
                   IN(float) new_bonded, IN(float) old_box, IN(float) new_box, IN(float) change,
                   IN(float) proposal, IN(float) old_tally, IN(float) settings, IN(int) clock,
                   OUT(float) positions, OUT(float) corrections, OUT(float) rows, OUT(float) direct,
                   OUT(float) mesh, OUT(float) bonded, OUT(float) box, OUT(float) tally, int atoms,
                   float molecules, float over_volume) {
  const float growth = move_growth(proposal, old_tally), volume = abs(determinant(load_matrix(old_box)));
  const float work = change[0] + over_volume / volume * growth_of(-growth) + BAR * settings[5] * volume * growth_of(growth);
  const float kt = settings[2] + settings[3] * to_float(clock[4]);
  const bool accepted = proposal[7] < (molecules + 1.f) * growth - work / kt;  // false for NaN

  CHOOSE(rows) CHOOSE(direct) CHOOSE(mesh)
  if (item < atoms) { CHOOSE(positions) CHOOSE(corrections) CHOOSE(bonded) }
  if (item < 9) box[item] = accepted ? new_box[item] : old_box[item];
  if (item < 2) {
    row r = load_row(old_tally, item);
    if (item == move_kind(proposal))
      r = {min(r.x + (accepted ? ADAPTATION : -ADAPTATION), LOG_LARGEST_MOVE), r.y + 1.f, r.z + (accepted ? 1.f : 0.f), 0.f};
    store_row(tally, item, r);
  }
}

// Metropolis's decision on a volume move, and the new history. One item owns one kind of move.
// `pressure` is in kJ/mol/nm^3 and `tension` in kJ/mol/nm^2.
#include "../kernels/settings.h"
#include "volume_move.h"

KERNEL decide_volume(Item kind, IN(float) drawn, IN(float) history, IN(float) energy_change, IN(float) box,
                     IN(float) settings, IN(int) clock, OUT(float) accepted, OUT(float) new_history,
                     float molecules, float pressure, float tension) {
  const Matrix cell = load_matrix(box);
  const float size = move_size(drawn, history), of_area = size * (drawn[STRETCH] + drawn[STRETCH + 1]);
  const float of_volume = of_area + size * drawn[STRETCH + 2];
  const float work = energy_change[0] + pressure * abs(determinant(cell)) * growth_of(of_volume) -
                     tension * abs(cross(cell.a, cell.b).z) * growth_of(of_area);
  const float gain = (molecules + drawn[POWER]) * of_volume - work / present_kt(settings, clock);
  const bool yes = drawn[LOG_UNIFORM] < gain;  // false for NaN

  row r = load_row(history, kind);
  if (kind == to_int(drawn[KIND]))
    r = {min(r.x + (yes ? ADAPTATION : -ADAPTATION), LOG_LARGEST_MOVE), r.y + 1.f, r.z + (yes ? 1.f : 0.f), 0.f};
  store_row(new_history, kind, r);
  accepted[kind] = yes ? 1.f : 0.f;
}

// The (3, 3) strain of a volume move. It keeps an upright box upright.
#include "volume_move.h"

KERNEL propose_volume(Item item, IN(float) drawn, IN(float) history, OUT(float) strain) {
  const float size = move_size(drawn, history);
  const int i = item / 3, j = item % 3;
  strain[item] = i == j ? growth_of(size * drawn[STRETCH + i]) : i > j ? size * drawn[SHEAR + i + j - 1] : 0.f;
}

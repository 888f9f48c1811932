// For each of several pairs of arrays, a copy of the first or the second. One item owns four floats of
// each array whose size is a multiple of four, and one float of any other.
#define CHOOSE(first, second, chosen, size)                                  \
  if (size % 4 == 0) {                                                       \
    if (item < size / 4) store_row(chosen, item, load_row(take_first ? first : second, item)); \
  } else if (item < size) {                                                  \
    chosen[item] = take_first ? first[item] : second[item];                  \
  }

KERNEL choose(Item item,
#include "arrays"
              IN(float) condition) {
  const bool take_first = condition[0] != 0.f;
#include "program"
}

// The header for another box. An atom counts as unmoved if its fractional position is the same, and
// a list's reach shrinks with the box. One item owns one word.
#include "header.h"

KERNEL change_box(Item word, IN(float) old_header, IN(float) box, OUT(float) header) {
  float value = word < 9 ? box[word] : old_header[word];
  if (word == OUTER + LIMIT || word == INNER + LIMIT) {
    const DEVICE float* list = old_header + word - LIMIT;
    const Matrix cell = load_matrix(box);
    value = displacement_limit(list[REACH] * least_stretch(load_matrix(list), cell), old_header[CUTOFF], cell);
  }
  header[word] = value;
}

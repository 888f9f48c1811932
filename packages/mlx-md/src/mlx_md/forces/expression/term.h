// One term in each lane, from the graphs of term.py. A kernel adds the forces to the atoms' rows of
// its output, and the energy to the w of the first. EXTRA_ROWS rows after those sum the extras.
#include "sizes"
#include "functions"
#include "points.h"

#define RESULTS (1 + 3 * POINTS + 4 * EXTRA_ROWS)

FN void compute(const LOCAL Point* points, const LOCAL vfloat* values, const DEVICE float* data,
                const DEVICE float* box, LOCAL vfloat* results) {
#include "statements"
}

FN vrow row_of(const LOCAL vfloat* results, int point) {
  return {results[1 + 3 * point], results[2 + 3 * point], results[3 + 3 * point], point ? vfloat(0.f) : results[0]};
}

FN void add_extras(DEVICE float* forces, int first_row, const LOCAL vfloat* results, vint lane, vbool counts) {
  UNROLL for (int k = 0; k < EXTRA_ROWS; k++) {
    float sums[4];
    UNROLL for (int c = 0; c < 4; c++) sums[c] = lane_sum(where(counts, results[1 + 3 * POINTS + 4 * k + c], vfloat(0.f)));
    add_rows(forces, vint(first_row + k), vrow{sums[0], sums[1], sums[2], sums[3]}, lane == 0);
  }
}

// For terms whose points are atoms.
FN void add_terms(const LOCAL Point* points, const LOCAL vfloat* values, const DEVICE float* data,
                  const DEVICE float* box, DEVICE float* forces, int atom_count, vint lane, vbool counts) {
  vfloat results[RESULTS];
  compute(points, values, data, box, results);
  UNROLL for (int p = 0; p < POINTS; p++) add_rows(forces, points[p].atom, row_of(results, p), counts);
  add_extras(forces, atom_count, results, lane, counts);
}

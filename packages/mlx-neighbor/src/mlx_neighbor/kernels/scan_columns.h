// Where each bin starts within its column. One group owns one column.
// `sizes` is the slots of every column, which are whole blocks, and then the atoms of every column.
#include "schedule.h"

KERNEL scan_columns(Group column, vint lane, Scratch unused, IN(int) binning, OUT(int) starts, OUT(int) sizes,
                    int columns, int nc) {
  int total = 0;
  for (int first = 0; first <= nc; first += LANES) {
    const vint bin = first + lane;
    const vint count = where(bin < nc, gather(binning + column * nc, min(bin, vint(nc - 1))), vint(0));
    const vint through = lane_prefix_sum(count, lane);
    store(starts + column * (nc + 1) + first, lane, total + through - count, bin <= nc);
    total += from_lane(through, LANES - 1);
  }
  store(sizes + columns + column, lane, vint(total), lane == 0);
  store(sizes + column, lane, vint((total + BLOCK - 1) & -BLOCK), lane == 0);
}

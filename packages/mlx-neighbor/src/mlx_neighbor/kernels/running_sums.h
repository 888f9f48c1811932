// Where each of `count` runs starts, given their sizes. One team does it all.
//
// `starts` ends with the total, which stops at the greatest int, and is -1 if `notes[note_at]` refuses
// the search. `report` has the total and the note, for the host. `sizes` has slack for a whole batch.
#define BATCH (8 * LANES)

KERNEL running_sums(Team only, int member, vint lane, Scratch scratch, IN(int) sizes, IN(int) notes, OUT(int) starts,
                    OUT(int) report, int count, int note_at) {
  const int share = (count + MEMBERS * BATCH - 1) / (MEMBERS * BATCH) * BATCH;
  const int begin = min(member * share, count), end = min(begin + share, count);
  vuint exact = 0u;
  vfloat rough = 0.f;
  for (int first = begin; first < end; first += BATCH)
    UNROLL for (int k = 0; k < BATCH; k += LANES) {
      const vint size = where(first + k + lane < end, load(sizes + first + k, lane), vint(0));
      exact += to_uint(size), rough += to_float(size);
    }
  const float own_rough = lane_sum(rough);
  const int own = from_lane(lane_prefix_sum(own_rough < 2e9f ? to_int(exact) : vint(0), lane), LANES - 1);
  store(scratch + member, lane, vfloat(own_rough), lane == 0);
  store((SHARED int*)scratch + MEMBERS + member, lane, vint(own), lane == 0);
  team_barrier();

  float in_all = 0.f;
  for (int k = 0; k < MEMBERS; k++) in_all += scratch[k];
  const bool fits = in_all < 2e9f;
  int at = 0, total = 0;
  for (int k = 0; k < MEMBERS && fits; k++) {
    if (k == member) at = total;
    total += ((SHARED int*)scratch)[MEMBERS + k];
  }
  for (int first = begin; first < end; first += BATCH) {
    vint size[BATCH / LANES];
    UNROLL for (int k = 0; k < BATCH; k += LANES)
      size[k / LANES] = where(first + k + lane < (fits ? end : 0), load(sizes + first + k, lane), vint(0));
    UNROLL for (int k = 0; k < BATCH; k += LANES) {
      const vint through = lane_prefix_sum(size[k / LANES], lane);
      store(starts + first + k, lane, at + through - size[k / LANES], first + k + lane < end);
      at += from_lane(through, LANES - 1);
    }
  }
  if (member > 0) return;
  const int note = note_at < 0 ? 0 : notes[note_at];
  total = note >= BAD_BOX ? -1 : fits ? total : 2147483647;
  store(starts + count, lane, vint(total), lane == 0);
  for (int k = 0; k < REPORT_WORDS; k += LANES) store(report + k, lane, where(k + lane == 0, vint(total), vint(note)));
}

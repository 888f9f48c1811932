// The sum of `count` numbers, by one group.
KERNEL sum_partials(Group only, vint lane, Scratch unused, IN(float) partial, OUT(float) total, int count) {
  vfloat sum = 0.f;
  for (int first = 0; first < count; first += LANES)
    sum += where(first + lane < count, gather(partial, min(first + lane, vint(count - 1))), vfloat(0.f));
  store(total, lane, vfloat(lane_sum(sum)), lane == 0);
}

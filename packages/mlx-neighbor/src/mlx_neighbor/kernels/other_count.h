// Whether a schedule is of more or fewer atoms than `count`.
FN bool has_other_count(const DEVICE int* atoms, const DEVICE float* places, int count, int slots) {
  const bool too_many = count > 0 && atoms[to_int(places[4 * (count - 1)])] < 0;
  const bool too_few = count < slots && atoms[to_int(places[4 * count])] >= 0;
  return too_many || too_few;
}

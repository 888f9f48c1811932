// Adds the lanes' sums of a virial tensor to the three rows of `out` from `first` on.
FN void add_virial(DEVICE float* out, int first, vint lane, SymmetricSum sum) {
  const Matrix virial = over_lanes(sum);
  add_rows(out, vint(first), with_w(in_all_lanes(virial.a), 0.f), lane == 0);
  add_rows(out, vint(first + 1), with_w(in_all_lanes(virial.b), 0.f), lane == 0);
  add_rows(out, vint(first + 2), with_w(in_all_lanes(virial.c), 0.f), lane == 0);
}

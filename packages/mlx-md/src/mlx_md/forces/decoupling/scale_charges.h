// Positions with scaled charges. One item owns one row. factors[0] is for the decoupled atoms, whose `marks` are
// not zero, and factors[1] for the others.
KERNEL scale_charges(Item item, IN(float) rows, IN(float) marks, IN(float) factors, OUT(float) scaled) {
  const row own = load_row(rows, item);
  store_row(scaled, item, with_w(xyz(own), own.w * factors[marks[item] != 0.f ? 0 : 1]));
}

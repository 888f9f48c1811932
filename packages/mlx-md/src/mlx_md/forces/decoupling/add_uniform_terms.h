// Shares of an energy, with one more row for the terms that depend on no position. One item owns one row.
// `terms` has a row of constants, and a row that is divided by the volume.
KERNEL add_uniform_terms(Item item, IN(float) shares, IN(float) terms, IN(float) box, OUT(float) all_shares, int count) {
  const row a = load_row(terms, 0), b = load_row(terms, 1);
  const float per_volume = 1.f / abs(determinant(load_matrix(box)));
  row own = with_w(xyz(a) + xyz(b) * per_volume, a.w + b.w * per_volume);
  if (item < count) own = load_row(shares, item);
  store_row(all_shares, item, own);
}

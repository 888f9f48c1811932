// The minimizer's next displacement: the weighted sum of its VECTORS, from the scaled coordinates into nm.
// One item owns one atom, which goes at most `longest` times the weight after the last.
KERNEL search_direction(Item atom, IN(float) vectors, IN(float) weights, IN(float) scales, OUT(float) direction,
                        int atoms, float longest) {
  vec3 sum = {0.f, 0.f, 0.f};
  UNROLL for (int k = 0; k < VECTORS; k++) sum = sum + xyz(load_row(vectors, k * atoms + atom)) * weights[k];
  sum = sum * load_row(scales, atom).y;
  store_row(direction, atom, with_w(sum * (weights[VECTORS] * longest / max(sqrt(dot(sum, sum)), longest)), 0.f));
}

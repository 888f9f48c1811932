// Takes the box to box + box @ strain, and shifts each molecule rigidly with one point of it. One item
// owns one atom. `follows` has its row of `points`, or -1 if its molecule stays where it is.
KERNEL deform_box(Item atom, IN(float) positions, IN(float) corrections, IN(int) images, IN(int) follows,
                  IN(float) points, IN(float) box, IN(float) strain, OUT(float) new_positions,
                  OUT(float) new_corrections, OUT(float) new_box) {
  const Matrix old = load_matrix(box), by = load_matrix(strain);
  const Matrix change = {times(old.a, by), times(old.b, by), times(old.c, by)};
  vec3 shift;
  if (follows[atom] >= 0) {
    shift = times(xyz(load_row(points, follows[atom])), by);
  } else {  // its unwrapped position is what stays
    const DEVICE int* n = images + 3 * atom;
    shift = -times(vec3{to_float(n[0]), to_float(n[1]), to_float(n[2])}, change);
  }
  const row position = load_row(positions, atom);
  const vec3 small = xyz(load_row(corrections, atom)) + shift, sum = xyz(position) + small;
  store_row(new_positions, atom, with_w(sum, position.w));
  store_row(new_corrections, atom, with_w(small - (sum - xyz(position)), 0.f));
  if (atom == 0) {
    const vec3 vectors[3] = {old.a + change.a, old.b + change.b, old.c + change.c};
    for (int k = 0; k < 3; k++)
      new_box[3 * k] = vectors[k].x, new_box[3 * k + 1] = vectors[k].y, new_box[3 * k + 2] = vectors[k].z;
  }
}

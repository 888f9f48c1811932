// Charges and Lennard-Jones values from parameters, as nonbonded.h reads them. One item owns one of `rows`,
// whose atom is in `atoms`, or is -1 for padding.
//
// A row of `base` is the scaled charge, sigma and epsilon where all parameters are zero. The rows of `offsets`
// from starts[atom] to starts[atom + 1] each add to those, times the parameter that their w numbers.
KERNEL offset_atoms(Item item, IN(float) rows, IN(int) atoms, IN(float) base, IN(int) starts, IN(float) offsets,
                    IN(float) parameters, OUT(float) charged, OUT(float) wells) {
  const int atom = atoms[item];
  vec3 own = {0.f, 0.f, 0.f};
  if (atom >= 0) {
    own = xyz(load_row(base, atom));
    for (int k = starts[atom]; k < starts[atom + 1]; k++) {
      const row offset = load_row(offsets, k);
      own = own + xyz(offset) * parameters[to_int(offset.w)];
    }
  }
  store_row(charged, item, with_w(xyz(load_row(rows, item)), own.x));
  wells[2 * item] = own.z > 0.f ? 0.5f * own.y : 0.f;
  wells[2 * item + 1] = abs(own.z) <= NO_DEPTH ? 0.f : sqrt(48.f * own.z);
}

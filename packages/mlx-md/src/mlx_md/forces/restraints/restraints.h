// Harmonic position restraints: the force, and in w the energy. One item owns one atom.
// Its target is centers.xyz @ box + offsets.xyz, in the nearest image; offsets.w is 1 if restrained.
KERNEL restrain(Item atom, IN(float) positions, IN(float) corrections, IN(float) centers, IN(float) offsets,
                IN(float) box, IN(float) force_constant, OUT(float) forces) {
  const row offset = load_row(offsets, atom);
  row result = {0.f, 0.f, 0.f, 0.f};
  if (offset.w != 0.f) {
    const Matrix cell = load_matrix(box);
    const vec3 far = xyz(load_row(positions, atom)) - times(xyz(load_row(centers, atom)), cell) - xyz(offset);
    const vec3 f = times(far, inverse(cell));
    const vec3 d = shifted(far, vec3{-rint(f.x), -rint(f.y), -rint(f.z)}, cell) + xyz(load_row(corrections, atom));
    result = with_w(d * -force_constant[0], 0.5f * force_constant[0] * dot(d, d));
  }
  store_row(forces, atom, result);
}

// Reads an atom from (atoms, width) arrays, and moves it by the box vectors that `image` counts.
FN vec3 atom_in_image(const DEVICE float* positions, const DEVICE float* corrections, int width, int corrected,
                      int atom, vec3 image, Matrix box) {
  const vec3 correction = where(corrected != 0, load_vec3(corrections + atom * width, 0), vec3{0.f, 0.f, 0.f});
  return packed_position(load_vec3(positions + atom * width, 0), correction, row{0.f, image.x, image.y, image.z}, box);
}

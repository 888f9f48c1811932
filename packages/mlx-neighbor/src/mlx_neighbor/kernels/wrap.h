// Reads an atom from (atoms, width) arrays, and brings it into the box.
struct Wrapped { vec3 position, image, fraction; };

FN vec3 read_atom(const DEVICE float* p, int atom, int width) { return load_vec3(p + atom * width, 0); }

FN Wrapped wrap(const DEVICE float* positions, const DEVICE float* corrections, int width, bool corrected,
                int atom, Matrix box) {
  const Matrix back = inverse(box);
  const vec3 position = read_atom(positions, atom, width), f = times(position, back);
  const vec3 correction = where(corrected != 0, read_atom(corrections, atom, width), vec3{0.f, 0.f, 0.f});
  const vec3 image = {-floor(f.x), -floor(f.y), -floor(f.z)};
  const vec3 inside = packed_position(position, correction, row{0.f, image.x, image.y, image.z}, box);
  return {inside, image, times(inside, back)};
}

// False for NaN, and for an atom so far away that float32 cannot say where in the box it is.
FN bool is_inside(vec3 f) { return abs(f.x - 0.5f) < 0.501f && abs(f.y - 0.5f) < 0.501f && abs(f.z - 0.5f) < 0.501f; }

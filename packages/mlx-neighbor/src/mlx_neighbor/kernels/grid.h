// What the kernels of a search share: a system's grid of bins, and exact arithmetic on positions.
//
// Lengths are multiplied by `scale`, a power of two that brings the cutoff between one and two.
// Only bins that hold atoms matter, so each is hashed to a bucket, and space costs nothing.
//
// A grid is GRID_WORDS floats, of which these are the offsets. Matrices have a row for each axis.
#define CELL 0     // the reduced cell, then what float32 rounded off. An open row is a bin's edge.
#define EDGES 18   // the edges of a bin, likewise
#define TO_BINS 36 // the inverse of those
#define STEPS 45   // the reduced cell in the caller's box vectors, with zeros in open rows
#define BINS 54    // how many bins lie along each axis, or zero if it is open
#define SPANS 57   // how many bins the cutoff reaches along each axis
#define BOX 60     // the caller's box, with zeros in open rows, then what float32 rounded off
#define NOTE 78    // what the host must be told of this box: see `Note` in _limits.py

// The rows of the sorted atoms, and the fields of an atom before it is sorted.
#define PLACE 0    // x, y and z of the wrapped atom, in fixed point
#define BIN 3      // its bin along each axis
#define SYSTEM 6
#define IMAGE 7    // the multiples of the caller's box vectors that wrapped it
#define SPECIES 10
#define ROLE 11    // 0 if it is left out, 1 if it is only a neighbor, 2 if its pairs are wanted
#define ATOM 12    // once sorted, its number; before, its rank in its bucket
#define BUCKET 13  // only before
#define FIELDS 14

// Fixed point has this many units to a length of one, and wraps around after 1,024. So the
// separation of nearby atoms is exact, and opposite from either end, wherever they are.
#define UNIT 4194304.f

// A value and what float32 rounded off it, which together have about 14 digits.
struct FineVector { vec3 high, low; };
struct FineMatrix { Matrix high, low; };
FN FineMatrix load_fine_matrix(const DEVICE float* p) { return {load_matrix(p), load_matrix(p + 9)}; }

// Knuth's two-sum. The product is an fma, so that no compiler fuses it into what follows.
FN void add_product(LOCAL float& high, LOCAL float& low, float n, float factor, float factor_low) {
  const float product = fma(n, factor, 0.f);
  const float sum = high + product;
  const float taken = sum - high;
  const float kept = sum - taken;
  const float lost = (high - kept) + (product - taken);
  low = fma(n, factor_low, (low + lost) + fma(n, factor, -product));
  high = sum;
}
FN void add_multiple(LOCAL FineVector& x, float n, vec3 high, vec3 low) {
  add_product(x.high.x, x.low.x, n, high.x, low.x);
  add_product(x.high.y, x.low.y, n, high.y, low.y);
  add_product(x.high.z, x.low.z, n, high.z, low.z);
}
// x + n @ m, for whole numbers n.
FN FineVector plus_multiples(FineVector x, vec3 n, FineMatrix m) {
  if (n.x != 0.f) add_multiple(x, n.x, m.high.a, m.low.a);
  if (n.y != 0.f) add_multiple(x, n.y, m.high.b, m.low.b);
  if (n.z != 0.f) add_multiple(x, n.z, m.high.c, m.low.c);
  return x;
}
FN FineVector origin() { return {{0.f, 0.f, 0.f}, {0.f, 0.f, 0.f}}; }

typedef Vec3<int> ivec3;
typedef Vec3<uint> Fixed;
FN uint fixed_point(float x) {
  const float units = rint((x - 1024.f * rint(x * (1.f / 1024.f))) * UNIT);
  return to_uint(to_int(units >= 512.f * UNIT ? -units : units));
}
FN Fixed fixed_point(vec3 x) { return {fixed_point(x.x), fixed_point(x.y), fixed_point(x.z)}; }
FN Fixed fixed_point(FineVector x) { return fixed_point(x.high) + fixed_point(x.low); }

FN vec3 floats(ivec3 n) { return {to_float(n.x), to_float(n.y), to_float(n.z)}; }
FN ivec3 integers(vec3 n) { return {to_int(n.x), to_int(n.y), to_int(n.z)}; }
FN vec3 rounded(vec3 v) { return {rint(v.x), rint(v.y), rint(v.z)}; }
// It is NaN if any of them is.
FN float largest(vec3 v) { return max(max(abs(v.x), abs(v.y)), abs(v.z)) + 0.f * (v.x + v.y + v.z); }

// Multiples of the reduced cell as multiples of the caller's box.
FN ivec3 in_box_vectors(ivec3 n, const DEVICE float* grid) {
  const Matrix steps = load_matrix(grid + STEPS);
  return integers(steps.a) * n.x + integers(steps.b) * n.y + integers(steps.c) * n.z;
}

// Which image of the cell a bin lies in, along an axis of so many bins.
FN int image_of(int bin, int bins) { return bins == 0 || (bin >= 0 && bin < bins) ? 0 : floor_divide(bin, bins); }

// Bins that follow each other along the third axis have buckets that do.
FN int bucket_of(int system, int a, int b, int c, int buckets) {
  uint h = to_uint(system) * 0x7feb352du + to_uint(a) * 0x9e3779b1u + to_uint(b) * 0x85ebca6bu;
  h = (h ^ (h >> 15)) * 0x846ca68bu;
  return to_int(((h ^ (h >> 16)) + to_uint(c)) & to_uint(buckets - 1));
}

// Positions may come with what float32 rounded off them.
FN FineVector load_position(const DEVICE float* positions, const DEVICE float* low, bool fine, int atom, float scale) {
  return {load_vec3(positions, atom) * scale, fine ? load_vec3(low, atom) * scale : origin().low};
}

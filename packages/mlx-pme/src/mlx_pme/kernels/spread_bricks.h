// Adds each charge to the mesh, as spread.h does, with far fewer atomic additions.
//
// A group owns ATOMS consecutive atoms. It sums those that lie close together in a brick of scratch, of
// up to SIDE x SIDE lines of LINE points, and adds the brick to the mesh. Atoms in spatial order mostly
// need one brick. In any other order the result is the same, from more bricks.
#include "scratch.h"
#include "splines.h"

#define ATOMS (MOST < LANES ? MOST : LANES)

// The shorter way from `anchor`, around an axis of `n` points.
FN vint offset_from(int anchor, vint first, int n) {
  const vint d = first - anchor;
  return where(d + d > n, d - n, where(d + d < -n, d + n, d));
}
FN int lowest(vint x, vbool m) { return to_int(lane_min(where(m, to_float(x), vfloat(1e6f)))); }
FN int highest(vint x, vbool m) { return -lowest(-x, m); }
// For small x >= 0.
FN vint quotient(vint x, float reciprocal) { return to_int((to_float(x) + 0.5f) * reciprocal); }

// `weights` has the atom's ORDER weights along each axis. A lane adds to one line.
FN void add_atom(SHARED float* corner, const SHARED float* weights, vint lane) {
  UNROLL for (int start = 0; start < ORDER * ORDER; start += LANES) {
    const vint line = min(start + lane, vint(ORDER * ORDER - 1));
    const vint i = quotient(line, 1.f / ORDER), j = line - i * ORDER, at = i * X_STRIDE + j * Y_STRIDE;
    const vfloat share = gather_scratch(weights, i) * gather_scratch(weights + ORDER, j);
    vfloat sums[ORDER];
    UNROLL for (int k = 0; k < ORDER; k++) sums[k] = gather_scratch(corner + k, at) + share * weights[2 * ORDER + k];
    UNROLL for (int k = 0; k < ORDER; k++) scatter(corner + k, at, sums[k], start + lane < ORDER * ORDER);
  }
  group_barrier();
}

KERNEL spread_bricks(Group group, vint lane, Scratch weights, IN(float) rows, IN(float) box, SUM(float) mesh,
                     int atoms, int nx, int ny, int nz, int pitch) {
  SHARED float* brick = weights + 3 * ORDER * MOST;
  const vint atom = group * ATOMS + lane;
  const vrow own = gather_rows(rows, min(atom, vint(atoms - 1)));
  const Matrix scale = mesh_scale(load_matrix(box), nx, ny, nz);
  const Axis x = along(xyz(own), scale.a, nx), y = along(xyz(own), scale.b, ny), z = along(xyz(own), scale.c, nz);
  vbool waiting = (lane < ATOMS) & (atom < atoms) & (own.w != 0.f);
  UNROLL for (int k = 0; k < ORDER; k++) {
    scatter(weights + k, lane * (3 * ORDER), x.weight[k] * own.w, waiting);
    scatter(weights + ORDER + k, lane * (3 * ORDER), y.weight[k], waiting);
    scatter(weights + 2 * ORDER + k, lane * (3 * ORDER), z.weight[k], waiting);
  }

  // How far into a brick a stencil may start. No brick wraps onto itself.
  const int room_x = min(SIDE, nx) - ORDER, room_y = min(SIDE, ny) - ORDER, room_z = LINE - ORDER;
  // Every brick takes at least its anchor, the first atom that is waiting.
  for (int left = ballot(waiting); left != 0; left = ballot(waiting)) {
    const int anchor = lowest_set_bit(left);
    const int ax = from_lane(x.first, anchor), ay = from_lane(y.first, anchor), az = from_lane(z.first, anchor);
    const vint dx = offset_from(ax, x.first, nx), dy = offset_from(ay, y.first, ny), dz = z.first - az;
    const vbool near = waiting & (max(dx, -dx) <= room_x) & (max(dy, -dy) <= room_y) & (max(dz, 3 - dz) <= room_z);
    const int low_x = lowest(dx, near), low_y = lowest(dy, near), first_z = (az + lowest(dz, near)) & ~3;
    const vint ix = dx - low_x, iy = dy - low_y, iz = z.first - first_z;
    const vbool taken = near & (ix <= room_x) & (iy <= room_y) & (iz <= room_z);
    const int planes = highest(ix, taken) + ORDER, lines = highest(iy, taken) + ORDER;
    const int fours = (highest(iz, taken) + ORDER + 3) / 4;
    waiting = waiting & !taken;

    for (int at = 0; at < planes * X_STRIDE; at += LANES) store(brick + at, lane, vfloat(0.f));
    group_barrier();
    const vint corner = ix * X_STRIDE + iy * Y_STRIDE + iz;
    for (int bits = ballot(taken); bits != 0; bits = int(uint(bits) & (uint(bits) - 1u))) {
      const int next = lowest_set_bit(bits);
      add_atom(brick + from_lane(corner, next), weights + next * (3 * ORDER), lane);
    }

    const int first_x = ax + low_x + (ax + low_x < 0 ? nx : 0), first_y = ay + low_y + (ay + low_y < 0 ? ny : 0);
    const int count = planes * lines * fours;
    const float per_four = 1.f / to_float(fours), per_line = 1.f / to_float(lines);
    for (int start = 0; start < count; start += LANES) {
      const vint four = min(start + lane, vint(count - 1)), line = quotient(four, per_four);
      const vint i = quotient(line, per_line), j = line - i * lines, k = four - line * fours;
      const vint at = i * X_STRIDE + j * Y_STRIDE + (k << 2);
      const vrow sum = {gather_scratch(brick, at), gather_scratch(brick + 1, at), gather_scratch(brick + 2, at),
                        gather_scratch(brick + 3, at)};
      const vint mx = where(first_x + i < nx, first_x + i, first_x + i - nx);
      const vint my = where(first_y + j < ny, first_y + j, first_y + j - ny);
      const vbool any_charge = (sum.x != 0.f) | (sum.y != 0.f) | (sum.z != 0.f) | (sum.w != 0.f);
      add_rows(mesh, (mx * ny + my) * (pitch / 4) + (first_z / 4 + k), sum, any_charge & (start + lane < count));
    }
    group_barrier();
  }
}

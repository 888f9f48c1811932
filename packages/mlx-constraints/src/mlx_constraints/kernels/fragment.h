// The cluster solvers of mlx-constraints. One lane owns one cluster. The README states the contract.
//
// Bond k runs from atom 0 to atom k + 1, but for a triangle's last, from atom 1 to atom 2. Every
// correction is an impulse along a reference bond, shared by its ends in proportion to their
// inverse masses, so linear and angular momentum are conserved whatever the rounding in its size.

// Newton's method halves a large error in each pass, so this covers a bond 1,000 times too long.
#define CLUSTER_MAX_PASSES 16
// One more pass squares this relative error of a squared length, which takes it below rounding.
#define CLUSTER_NEARLY 1e-4f

template <int KIND> struct Cluster {
  enum { ATOMS = KIND == 0 ? 3 : KIND, BONDS = KIND == 0 ? 3 : KIND - 1 };
  vfloat inverse_mass[ATOMS];
  vfloat length_squared[ATOMS];  // of each bond
  vfloat mass_share[2];          // of a triangle's atoms 1 and 2 in its total mass
};

template <int KIND> FN Cluster<KIND> load_cluster(const DEVICE float* parameters, int clusters, int first, vint lane) {
  Cluster<KIND> c = {};
  const DEVICE float* p = parameters + first;
  UNROLL for (int k = 0; k < Cluster<KIND>::ATOMS; k++) c.inverse_mass[k] = load(p + k * clusters, lane);
  UNROLL for (int k = 0; k < Cluster<KIND>::BONDS; k++) c.length_squared[k] = load(p + (5 + k) * clusters, lane);
  UNROLL for (int k = 0; k < 2; k++)
    if (KIND == 0) c.mass_share[k] = load(p + (3 + k) * clusters, lane);
  return c;
}

template <int KIND> FN int cluster_tail(int k) { return KIND == 0 && k == 2 ? 1 : 0; }
template <int KIND> FN int cluster_head(int k) { return KIND == 0 && k == 2 ? 2 : k + 1; }
template <int KIND> FN vvec3 cluster_across(const LOCAL vvec3* x, int k) {
  return x[cluster_head<KIND>(k)] - x[cluster_tail<KIND>(k)];
}

// How far a unit impulse along bond l moves the ends of bond k apart.
template <int KIND> FN vfloat cluster_coupling(const LOCAL Cluster<KIND>& c, int k, int l) {
  const int tail = cluster_tail<KIND>(k), head = cluster_head<KIND>(k);
  if (k == l) return c.inverse_mass[tail] + c.inverse_mass[head];
  if (tail == cluster_tail<KIND>(l)) return c.inverse_mass[tail];
  if (head == cluster_head<KIND>(l)) return c.inverse_mass[head];
  return -c.inverse_mass[tail == 0 ? head : tail];
}

template <int KIND>
FN void cluster_push(const LOCAL Cluster<KIND>& c, const LOCAL vvec3* r, const LOCAL vfloat* impulse, vbool active, LOCAL vvec3* x) {
  UNROLL for (int k = 0; k < Cluster<KIND>::BONDS; k++) {
    const int tail = cluster_tail<KIND>(k), head = cluster_head<KIND>(k);
    const vvec3 push = cluster_across<KIND>(r, k) * where(active, impulse[k], vfloat(0.f));
    x[head] = x[head] + push * c.inverse_mass[head];
    x[tail] = x[tail] - push * c.inverse_mass[tail];
  }
}

// Replaces y by the impulses that change each bond k, in its product with along[k], by y[k].
// The matrix is close to a positive definite one, so the elimination needs no pivoting.
template <int KIND>
FN void cluster_impulses(const LOCAL Cluster<KIND>& c, const LOCAL vvec3* r, const LOCAL vvec3* along, LOCAL vfloat* y) {
  const int n = Cluster<KIND>::BONDS;
  vfloat a[Cluster<KIND>::ATOMS][Cluster<KIND>::ATOMS];
  UNROLL for (int k = 0; k < n; k++) {
    UNROLL for (int l = 0; l < n; l++) a[k][l] = cluster_coupling(c, k, l) * dot(along[k], cluster_across<KIND>(r, l));
  }
  UNROLL for (int k = 0; k < n; k++) {
    const vfloat scale = 1.f / a[k][k];
    y[k] *= scale;
    UNROLL for (int l = 0; l < n; l++) a[k][l] *= scale;
    UNROLL for (int i = 0; i < n; i++) {
      if (i == k) continue;
      const vfloat factor = a[i][k];
      y[i] -= factor * y[k];
      UNROLL for (int l = 0; l < n; l++) a[i][l] -= factor * a[k][l];
    }
  }
}

// SETTLE (Miyamoto and Kollman, J. Comput. Chem. 13, 952, 1992), for any sides and masses.
// Impulses lie in the reference plane, so heights above it are final. They fix the shape of the
// triangle's shadow on that plane, and zero torque fixes how the shadow is turned.
// NaN means that there is no solution.
template <int KIND>
FN void cluster_settle(const LOCAL Cluster<KIND>&, const LOCAL vvec3*, LOCAL vvec3*, vbool) {}
FN void cluster_settle(const LOCAL Cluster<0>& c, const LOCAL vvec3* r, LOCAL vvec3* d, vbool real) {
  // In this frame the reference edges from the apex are (ux, 0) and (vx, vy).
  const vvec3 normal = cross(r[1], r[2]);
  const vfloat per_ux = rsqrt(dot(r[1], r[1]));
  const vvec3 ex = r[1] * per_ux, ez = normal * rsqrt(dot(normal, normal)), ey = cross(ez, ex);
  const vfloat ux = dot(r[1], ex), vx = dot(r[2], ex), vy = dot(r[2], ey);
  const vvec3 e1 = d[1] - d[0], e2 = d[2] - d[0];
  const vvec3 p = {ux + dot(e1, ex), dot(e1, ey), dot(e1, ez)};
  const vvec3 q = {vx + dot(e2, ex), vy + dot(e2, ey), dot(e2, ez)};

  // Before it is turned, the shadow has the edges (sx, 0) and (tx, ty).
  const vfloat sx = sqrt(c.length_squared[0] - p.z * p.z);
  const vfloat tx = (0.5f * (c.length_squared[0] + c.length_squared[1] - c.length_squared[2]) - p.z * q.z) / sx;
  const vfloat ty = sqrt(c.length_squared[1] - q.z * q.z - tx * tx);

  // With lever arms a and b about the centre of mass, alpha sin + beta cos = gamma.
  const vfloat w1 = c.inverse_mass[1], w2 = c.inverse_mass[2], f1 = c.mass_share[0], f2 = c.mass_share[1];
  const vfloat cx = f1 * ux + f2 * vx, cy = f2 * vy, ratio = w1 / w2;
  const vfloat ax = ux - cx, ay = -cy, bx = ratio * (vx - cx), by = ratio * (vy - cy);
  const vfloat unit = per_ux * per_ux;  // keeps fourth powers of lengths in range
  const vfloat alpha = unit * (ax * sx + bx * tx + by * ty), beta = unit * (bx * ty - by * tx - ay * sx);
  const vfloat gamma = unit * (ax * p.y - ay * p.x + bx * q.y - by * q.x);
  const vfloat norm = alpha * alpha + beta * beta, root = sqrt(norm - gamma * gamma), per_norm = 1.f / norm;
  const vfloat sine = (alpha * gamma - beta * root) * per_norm, cosine = (beta * gamma + alpha * root) * per_norm;

  // The changes of the two edges, less that of the centre of mass, give the impulses.
  const vfloat x1 = sx * cosine - p.x, y1 = sx * sine - p.y;
  const vfloat x2 = tx * cosine - ty * sine - q.x, y2 = tx * sine + ty * cosine - q.y;
  const vfloat mean_x = f1 * x1 + f2 * x2, mean_y = f1 * y1 + f2 * y2;
  const vfloat m1 = 1.f / w1, per_vy = m1 / vy, base = (mean_y - y1) * per_vy;
  const vfloat impulse[3] = {((x1 - mean_x) * m1 + base * vx) * per_ux - base, (y2 - mean_y) * ratio * per_vy - base, base};
  cluster_push(c, r, impulse, real, d);
}

// SHAKE (Ryckaert, Ciccotti and Berendsen, J. Comput. Phys. 23, 327, 1977) by Newton's method on
// all of a cluster's bonds at once. After SETTLE, one pass removes the rounding of its long edges.
// A lane stops by its own error, so its result does not depend on its neighbours.
template <int KIND>
FN vbool constrain_displacements(const LOCAL Cluster<KIND>& c, const LOCAL vvec3* r, LOCAL vvec3* d, vbool real, float tolerance) {
  cluster_settle(c, r, d, real);
  vbool active = real;
  for (int pass = 0;; pass++) {
    vvec3 bond[Cluster<KIND>::ATOMS];
    vfloat y[Cluster<KIND>::ATOMS];
    vbool met = dot(d[0], d[0]) < 3e38f, far = real & !real;
    UNROLL for (int k = 0; k < Cluster<KIND>::BONDS; k++) {
      const vvec3 b = cluster_across<KIND>(r, k), e = cluster_across<KIND>(d, k);
      const vfloat target = c.length_squared[k];
      bond[k] = b + e;
      // The reference's own error, which is the same in every pass, and then the small change.
      y[k] = 0.5f * (fma(-b.x, b.x, fma(-b.y, b.y, fma(-b.z, b.z, target))) - dot(e, b + bond[k]));
      // A bond that points backwards is the equations' other root, and no step of dynamics.
      met = met & (abs(y[k]) <= tolerance * target) & (dot(b, bond[k]) > 0.f);
      far = far | (abs(y[k]) > 0.5f * CLUSTER_NEARLY * target);
    }
    if (KIND == 1 || pass == CLUSTER_MAX_PASSES || !any(active)) return met | !real;
    cluster_impulses(c, r, bond, y);
    cluster_push(c, r, y, active, d);
    active = active & far;
  }
}

// RATTLE's velocity stage (Andersen, J. Comput. Phys. 52, 24, 1983), which is linear.
template <int KIND>
FN vbool constrain_velocities(const LOCAL Cluster<KIND>& c, const LOCAL vvec3* r, LOCAL vvec3* v, vbool real, float tolerance) {
  vvec3 bond[Cluster<KIND>::ATOMS];
  vfloat y[Cluster<KIND>::ATOMS], speed_squared = 0.f;
  UNROLL for (int k = 0; k < Cluster<KIND>::ATOMS; k++) speed_squared += dot(v[k], v[k]);
  UNROLL for (int k = 0; k < Cluster<KIND>::BONDS; k++) {
    bond[k] = cluster_across<KIND>(r, k);
    y[k] = -dot(bond[k], cluster_across<KIND>(v, k));
  }
  cluster_impulses(c, r, bond, y);
  cluster_push(c, r, y, real, v);
  // The solution is direct, so this only catches a singular matrix, and must let rounding pass.
  const float limit = max(tolerance, 1e-5f);
  vbool met = speed_squared < 3e38f;
  UNROLL for (int k = 0; k < Cluster<KIND>::BONDS; k++) {
    const vfloat rate = dot(bond[k], cluster_across<KIND>(v, k));
    met = met & (rate * rate <= limit * limit * speed_squared * c.length_squared[k]);
  }
  return met | !real;
}

// The geometry of one virtual site. system/sites.py explains the kinds, and sites.py makes the table.
//
// Each site has a run of rows in `table`. The first is its xyz, and in w its kind plus four times its
// number of parents. Then each parent has its weights in the origin, u and v, and in w its atom.

#define OFFSET 0
#define BISECTOR 2
// Keeps a collapsed frame finite.
#define TINY 1e-24f

// The three weighted sums, with the first parent, the anchor, taken for zero.
struct Site {
  int kind, anchor;
  vec3 place, origin, u, v;
};
FN Site site_at(int first, const DEVICE float* positions, const DEVICE float* corrections, const DEVICE float* table) {
  const row head = load_row(table, first);
  const int anchor = to_int(load_row(table, first + 1).w), last = first + (to_int(head.w) >> 2);
  const vec3 position = xyz(load_row(positions, anchor)), correction = xyz(load_row(corrections, anchor));
  vec3 origin = {0.f, 0.f, 0.f}, u = origin, v = origin;
  for (int k = first + 2; k <= last; k++) {
    const row weight = load_row(table, k);
    const int parent = to_int(weight.w);
    const vec3 d = (xyz(load_row(positions, parent)) - position) + (xyz(load_row(corrections, parent)) - correction);
    origin = origin + d * weight.x, u = u + d * weight.y, v = v + d * weight.z;
  }
  return {to_int(head.w) & 3, anchor, xyz(head), origin, u, v};
}

FN float over_length(vec3 v) { return 1.f / sqrt(max(dot(v, v), TINY)); }
FN vec3 unit(vec3 v) { return v * over_length(v); }

// The point `place` of the orthonormal frame whose x axis is along u and whose xy plane holds v.
FN vec3 in_frame(vec3 u, vec3 v, vec3 place) {
  const vec3 x = unit(u), z = unit(cross(u, v));
  return x * place.x + cross(z, x) * place.y + z * place.z;
}

// The forces on u and v that a force on that point amounts to. The frame is rigid, so only the torque
// counts. u alone turns it about y and z. About x it turns as v leaves the plane, less the part of v along u.
FN Two<vec3> on_frame(vec3 u, vec3 v, vec3 place, vec3 force) {
  const vec3 normal = cross(u, v), torque = cross(in_frame(u, v, place), force);
  const float over_u = over_length(u), over_normal = over_length(normal);
  const vec3 z = normal * over_normal, y = cross(z, u) * over_u;
  const float roll = (place.y * dot(z, force) - place.z * dot(y, force)) * over_normal / over_u;
  return {(cross(torque, u) - z * (roll * dot(u, v))) * (over_u * over_u), z * roll};
}

// The force on v that a force on its unit vector amounts to.
FN vec3 on_arm(vec3 v, vec3 force) { return (force - unit(v) * dot(unit(v), force)) * over_length(v); }

// From the origin to the site.
FN vec3 arm_of(Site site) {
  if (site.kind == OFFSET) return cross(site.u, site.v) * site.place.z;
  if (site.kind != BISECTOR) return in_frame(site.u, site.v, site.place);
  return in_frame(unit(site.u) + unit(site.v), unit(site.v) - unit(site.u), site.place);
}

// The forces on u and v that a force on the site amounts to.
FN Two<vec3> pulled_back(Site site, vec3 force) {
  if (site.kind == OFFSET) return {cross(site.v, force) * site.place.z, cross(force, site.u) * site.place.z};
  if (site.kind != BISECTOR) return on_frame(site.u, site.v, site.place, force);
  const Two<vec3> on = on_frame(unit(site.u) + unit(site.v), unit(site.v) - unit(site.u), site.place, force);
  return {on_arm(site.u, on.x - on.y), on_arm(site.v, on.x + on.y)};
}

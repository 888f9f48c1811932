// Each centroid as if it were an atom. One team owns one centroid.
#include "points.h"
#include "centroid.h"

KERNEL find_centroids(Team group, int member, vint lane, Scratch scratch, IN(float) positions,
                      IN(float) corrections, IN(int) images, IN(float) box, IN(float) data, OUT(float) coarse,
                      OUT(float) fine, OUT(int) image, int starts_at, int members_at, int weights_at) {
  const Atoms atoms = {positions, corrections, images};
  const Groups groups = {data + starts_at, data + members_at, data + weights_at};
  const Centroid own = centroid_of(atoms, groups, group, box, Share{member, MEMBERS}, lane);
  const vfloat offset = where(lane == 0, vfloat(own.offset.x), where(lane == 1, vfloat(own.offset.y), vfloat(own.offset.z)));
  store(scratch + 3 * member, lane, offset, lane < 3);
  team_barrier();
  if (member > 0) return;
  Point p = own.first;
  for (int k = 0; k < MEMBERS; k++) p.fine = p.fine + in_all_lanes(vec3{scratch[3 * k], scratch[3 * k + 1], scratch[3 * k + 2]});
  scatter_rows(coarse, vint(group), with_w(p.coarse, 0.f), lane == 0);
  scatter_rows(fine, vint(group), with_w(p.fine, 0.f), lane == 0);
  const vfloat count = where(lane == 0, p.image.x, where(lane == 1, p.image.y, p.image.z));
  scatter(image, lane + 3 * group, to_int(count), lane < 3);
}

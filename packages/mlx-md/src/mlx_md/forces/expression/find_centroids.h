// Each centroid as if it were an atom. One group of lanes owns one centroid.
#include "points.h"
#include "centroid.h"

KERNEL find_centroids(Group group, vint lane, Scratch scratch, IN(float) positions, IN(float) corrections,
                      IN(int) images, IN(float) box, IN(float) data, OUT(float) coarse, OUT(float) fine,
                      OUT(int) image, int starts_at, int members_at, int weights_at) {
  const Atoms atoms = {positions, corrections, images};
  const Point p = centroid_of(atoms, Groups{data + starts_at, data + members_at, data + weights_at}, group, box, lane);
  scatter_rows(coarse, vint(group), with_w(p.coarse, 0.f), lane == 0);
  scatter_rows(fine, vint(group), with_w(p.fine, 0.f), lane == 0);
  const vfloat count = where(lane == 0, p.image.x, where(lane == 1, p.image.y, p.image.z));
  scatter(image, lane + 3 * group, to_int(count), lane < 3);
}

// Passes each centroid's row on to its atoms. The rows after the centroids' go after the atoms'.
#include "points.h"
#include "centroid.h"

KERNEL spread_centroids(Team group, int member, vint lane, Scratch scratch, IN(float) rows, IN(float) data,
                        SUM(float) forces, int atom_count, int starts_at, int members_at, int weights_at,
                        int group_count) {
  const Groups groups = {data + starts_at, data + members_at, data + weights_at};
  const vrow total = gather_rows(rows, vint(group));
  if (group < group_count)
    spread(forces, groups, group, total, Share{member, MEMBERS}, lane);
  else if (member == 0)
    add_rows(forces, vint(atom_count + group - group_count), total, lane == 0);
}

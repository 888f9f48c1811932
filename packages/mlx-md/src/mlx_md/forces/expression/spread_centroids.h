// Passes each centroid's row on to its atoms. The rows after the centroids' go after the atoms'.
#include "points.h"
#include "centroid.h"

KERNEL spread_centroids(Group group, vint lane, Scratch scratch, IN(float) rows, IN(float) data, SUM(float) forces,
                        int atom_count, int starts_at, int members_at, int weights_at, int group_count) {
  const vrow total = gather_rows(rows, vint(group));
  if (group < group_count)
    spread(forces, Groups{data + starts_at, data + members_at, data + weights_at}, group, total, lane);
  else
    add_rows(forces, vint(atom_count + group - group_count), total, lane == 0);
}

// Several kernels in one launch. Each takes the next so many groups, and adds to its own rows of `sums`.
#include "roles"

#define ROLE(groups, call)         \
  if (group < groups) return call; \
  group -= groups;

KERNEL merged(Group group, vint lane, Scratch scratch,
#include "parameters"
              SUM(float) sums) {
#include "calls"
}

// The transform along z, or its inverse, where a plane is too large for one team.
#include "columns.h"

KERNEL along_z(Team team, int member, vint lane, Scratch s, IN(float) given, IN(float) tables,
               OUT(float) spectrum, int inverted) {
  const Worker w = worker(member, lane);
  const Columns c = columns_of(team, s);
  load_columns(c, given, s, tables, w);
  if (inverted) backward<RADICES, WIDTH>(c.data, s, w);
  else forward<RADICES, WIDTH>(c.data, s, w);
  store_columns(c, spectrum, w);
}

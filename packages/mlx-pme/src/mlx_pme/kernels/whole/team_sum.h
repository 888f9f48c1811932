// Sums over the members of a team, lane by lane. Every member must call them, and gets the sum.
FN vfloat over_members(vfloat x, Scratch s, int member, vint lane) {
  if (MEMBERS == 1) return x;
  store(s + member * LANES, lane, x);
  team_barrier();
  vfloat total = 0.f;
  UNROLL for (int k = 0; k < MEMBERS; k++) total += load_scratch(s + k * LANES, lane);
  team_barrier();
  return total;
}
FN vnum over_members(vnum x, Scratch s, int member, vint lane) {
  return BOTH(over_members(x.v, s, member, lane), over_members(x.d, s, member, lane));
}
FN vnum3 over_members(vnum3 p, Scratch s, int member, vint lane) {
  const vnum x = over_members(p.x, s, member, lane), y = over_members(p.y, s, member, lane);
  return {x, y, over_members(p.z, s, member, lane)};
}

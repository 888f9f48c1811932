// Half the sum of m v^2 over each `share` of the atoms. One team owns a share, so that no sum needs zeros
// to start from.
KERNEL kinetic_energy(Team team, int member, vint lane, Scratch sums, IN(float) velocities, IN(float) masses,
                      OUT(float) energies, int atoms, int share) {
  const int end = min((team + 1) * share, atoms);
  vfloat own[4] = {0.f, 0.f, 0.f, 0.f};
  for (int first = team * share + member * 4 * LANES; first < end; first += MEMBERS * 4 * LANES) {
    UNROLL for (int k = 0; k < 4; k++) {  // so many loads at once, as a team is alone with their wait
      const vint atom = first + k * LANES + lane, at = min(atom, vint(end - 1));
      const vvec3 v = xyz(gather_rows(velocities, at));
      own[k] += where(atom < end, gather(masses, at) * dot(v, v), vfloat(0.f));
    }
  }
  store(sums + member, lane, vfloat(lane_sum((own[0] + own[1]) + (own[2] + own[3]))), lane == 0);
  team_barrier();
  if (member != 0) return;
  float total = 0.f;
  for (int k = 0; k < MEMBERS; k++) total += sums[k];
  store(energies + team, lane, vfloat(0.5f * total), lane == 0);
}

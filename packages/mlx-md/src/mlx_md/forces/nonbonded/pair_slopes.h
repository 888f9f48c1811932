// The derivatives of the energy of nonbonded.h, here named `potential`, along a change of each atom's w.
//
// energy[0] holds if w is the change of b, and energy[2] if it is that of a. energy[1] holds if w is the change
// of the charge, and a is the charge. It gives no force.
FN vfloat pair(vfloat r2, Left i, Right j, const DEVICE float* table, LOCAL vfloat* energy) {
  vfloat unit[3] = {0.f, 0.f, 0.f}, wider[3] = {0.f, 0.f, 0.f};
  potential(r2, Left{1.f, i.a, 1.f}, Right{1.f, j.a, 1.f}, table, unit);
  // An energy A s^12 - B s^6 has the slope 12 A s^11 - 6 B s^5: 3 / s times its value at 2^(1/6) s.
  const float stretch = 1.122462048f;
  potential(r2, Left{0.f, stretch * i.a, i.b}, Right{0.f, stretch * j.a, j.b}, table, wider);
  const vfloat of_b = i.w * j.b + i.b * j.w, of_a = i.w + j.w;
  energy[0] = where(of_b == 0.f, vfloat(0.f), of_b * unit[0]);
  energy[1] = (i.w * j.a + i.a * j.w) * unit[1];
  energy[2] = where((of_a == 0.f) | (wider[0] == 0.f), vfloat(0.f), of_a * 3.f * wider[0] / (i.a + j.a));
  return 0.f;
}

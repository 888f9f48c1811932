// 2 to the power x <= 0, by Taylor's series about the nearest integer.
template <class T> FN T power_of_two(T x) {
  x = max(x, T(-126.f));
  const T whole = rint(x), r = (x - whole) * 0.69314718f;
  T sum = 1.f / 5040.f;
  sum = (((sum * r + 1.f / 720.f) * r + 1.f / 120.f) * r + 1.f / 24.f) * r + 1.f / 6.f;
  sum = ((sum * r + 0.5f) * r + 1.f) * r + 1.f;
  return sum * as_float((to_int(whole) + 127) << 23);
}

// dot(v, v), rounded in the same way wherever it is compiled. A compiler fuses the multiplies and adds
// of a plain sum of products as it likes, so two copies of a test on one may decide differently.
template <class T> FN T squared_length(Vec3<T> v) { return fma(v.x, v.x, fma(v.y, v.y, v.z * v.z)); }

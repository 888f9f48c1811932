// Small vectors, of scalars or of lane values.
template <class T> struct Vec3 { T x, y, z; };
template <class T> struct Row { T x, y, z, w; };  // one row of an (n, 4) array
template <class T> struct Two { T x, y; };        // one row of an (n, 2) array
typedef Vec3<float> vec3;
typedef Vec3<vfloat> vvec3;
typedef Row<float> row;
typedef Row<vfloat> vrow;

// MLX's operations within a recording, as operations.py writes them out. It is for CUDA and the CPU.
//
// Each `length` consecutive elements of the value are combined into `parts` results, which is the first
// round of a reduction. With a length of one, the elements are only stored. One item owns one result.
#if ON_HOST
#define MATH(name) __builtin_##name##f
#else
#define MATH(name) ::name##f
#endif

// As in MLX, a NaN wins.
template <class T> FN T larger(T a, T b) { return a != a || a > b ? a : b; }
template <class T> FN T smaller(T a, T b) { return a != a || a < b ? a : b; }

KERNEL operations(Item item,
#include "parameters"
                  int length, int parts) {
  RESULT total = 0;
  for (int k = item % parts; k < length; k += parts) {
    int rest = item / parts * length + k;
#include "statements"
    total = k < parts ? value : COMBINED;
  }
  out[item] = total;
}

// Discrete Fourier transforms of up to 16 points, in registers.
struct Complex { vfloat re, im; };

FN Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
FN Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
FN Complex operator*(Complex a, vfloat s) { return {a.re * s, a.im * s}; }
FN Complex operator*(Complex a, Two<float> w) { return {a.re * w.x - a.im * w.y, a.re * w.y + a.im * w.x}; }
FN Complex times_minus_i(Complex a) { return {a.im, -a.re}; }

// exp(-2 pi i k / R). Python writes out the values, for each R.
template <int R> FN Two<float> root(int k);
#include "roots"

// For odd R. Outputs k and R - k share their products, up to a sign.
template <int R> FN void butterfly(LOCAL Complex* v) {
  Complex sums[R / 2 + 1], differences[R / 2 + 1];
  const Complex first = v[0];
  UNROLL for (int j = 1; j <= R / 2; j++) {
    sums[j] = v[j] + v[R - j];
    differences[j] = times_minus_i(v[R - j] - v[j]);
    v[0] = v[0] + sums[j];
  }
  UNROLL for (int k = 1; k <= R / 2; k++) {
    Complex even = first + sums[1] * root<R>(k).x, odd = differences[1] * root<R>(k).y;
    UNROLL for (int j = 2; j <= R / 2; j++) {
      even = even + sums[j] * root<R>(j * k % R).x;
      odd = odd + differences[j] * root<R>(j * k % R).y;
    }
    v[k] = even + odd;
    v[R - k] = even - odd;
  }
}

template <> FN void butterfly<1>(LOCAL Complex*) {}
template <> FN void butterfly<2>(LOCAL Complex* v) {
  const Complex sum = v[0] + v[1];
  v[1] = v[0] - v[1];
  v[0] = sum;
}

// Cooley and Tukey, Math. Comput. 19, 297 (1965).
template <int A, int B> FN void composite_butterfly(LOCAL Complex* v) {
  Complex between[A][B];
  UNROLL for (int j = 0; j < B; j++) {
    Complex u[A];
    UNROLL for (int k = 0; k < A; k++) u[k] = v[j + B * k];
    butterfly<A>(u);
    UNROLL for (int k = 0; k < A; k++) {
      if (j * k == 0) between[k][j] = u[k];
      else if (4 * j * k == A * B) between[k][j] = times_minus_i(u[k]);
      else between[k][j] = u[k] * root<A * B>(j * k);
    }
  }
  UNROLL for (int k = 0; k < A; k++) {
    butterfly<B>(between[k]);
    UNROLL for (int j = 0; j < B; j++) v[k + A * j] = between[k][j];
  }
}

#define COMPOSITE(A, B) template <> FN void butterfly<A * B>(LOCAL Complex* v) { composite_butterfly<A, B>(v); }
COMPOSITE(2, 2) COMPOSITE(2, 3) COMPOSITE(2, 4) COMPOSITE(3, 3) COMPOSITE(2, 5)
COMPOSITE(4, 3) COMPOSITE(2, 7) COMPOSITE(3, 5) COMPOSITE(4, 4)

// Fourier transforms down the columns of a tile in scratch, in place.
//
// A length is the product of three radices, of which the last two may be 1. The forward transform
// leaves its rows in digit-reversed order and the inverse takes them so, which a convolution does
// not mind. Neither divides by the length.
#include "butterfly.h"
#include "scratch.h"

// A task is a strip of one row, or of one butterfly: a vector's worth of columns on the host, and one
// column on a GPU. There every thread is a worker with rows of its own, so no width wastes lanes.
struct Worker { int index; vint lane; };
#if ON_HOST
#define STRIP LANES
#define WORKERS 1
#define UNROLL_ROUNDS
FN Worker worker(int, vint lane) { return {0, lane}; }
#else
#define STRIP 1
#define WORKERS (MEMBERS * LANES)
#define UNROLL_ROUNDS UNROLL
FN Worker worker(int member, vint lane) { return {member * LANES + lane, 0}; }
#endif

#define STRIPS(width) (((width) + STRIP - 1) / STRIP)
#define ROUNDS(rows, width) (((rows) * STRIPS(width) + WORKERS - 1) / WORKERS)
#define EACH_ROUND(rows, width) UNROLL_ROUNDS for (int turn = 0; turn < ROUNDS(rows, width); turn++)

// A worker left over is given the last task again, so that its loads need no branch.
struct Task { int row, column; bool own; };
template <int ROWS, int W> FN Task task(Worker w, int turn) {
  const uint wanted = turn * WORKERS + w.index, given = min(int(wanted), ROWS * STRIPS(W) - 1);
  return {int(given / STRIPS(W)), int(given % STRIPS(W)) * STRIP, wanted == given};
}

// Real parts, then imaginary ones. On the host, a pitch is whole vectors.
struct Tile { SHARED float* re; SHARED float* im; int pitch; };
FN Tile tile(Scratch s, int rows, int pitch) { return {s, s + rows * pitch, pitch}; }
FN Complex get(Tile t, int i, int column, Worker w) {
  return {load_scratch(t.re + i * t.pitch + column, w.lane), load_scratch(t.im + i * t.pitch + column, w.lane)};
}
FN void put(Tile t, int i, int column, Worker w, Complex v) {
  store(t.re + i * t.pitch + column, w.lane, v.re);
  store(t.im + i * t.pitch + column, w.lane, v.im);
}
// A row for each lane, in one column.
FN Complex get_down(Tile t, vint i, int column) {
  return {gather_scratch(t.re + column, i * t.pitch), gather_scratch(t.im + column, i * t.pitch)};
}

// A spectrum is SPECTRUM real parts, as many imaginary ones, and slack for loads that run over.
FN Complex load_spectrum(const DEVICE float* p, int index, Worker w) {
  return {load(p + index, w.lane), load(p + SPECTRUM + index, w.lane)};
}
FN void store_spectrum(DEVICE float* p, int index, Worker w, Complex v, vbool m) {
  store(p + index, w.lane, v.re, m);
  store(p + SPECTRUM + index, w.lane, v.im, m);
}

// The tables go to the start of the scratch while the data is on its way, so that no stage waits for them.
FN void load_tables(Scratch s, const DEVICE float* tables, Worker w) {
  EACH_ROUND(1, TABLES) {
    const Task t = task<1, TABLES>(w, turn);
    const vfloat value = load(tables + t.column, w.lane);
    if (t.own) store(s + t.column, w.lane, value);
  }
}

// `twiddles` holds exp(-2 pi i k / N) for each k, as two floats.
template <int N, int R, int STRIDE, int W, bool INVERSE>
FN void stage(Tile data, const SHARED float* twiddles, Worker w) {
  if (R == 1) return;
  // Exchanging real and imaginary parts turns a transform into its inverse.
  if (INVERSE) data = {data.im, data.re, data.pitch};
  for (int turn = 0; turn < ROUNDS(N / R, W); turn++) {
    const Task t = task<N / R, W>(w, turn);
    if (!t.own) break;
    const int j = uint(t.row) % STRIDE, first = (t.row - j) * R + j;
    Complex v[R];
    UNROLL for (int k = 0; k < R; k++) v[k] = get(data, first + k * STRIDE, t.column, w);
    if (!INVERSE) butterfly<R>(v);
    UNROLL for (int k = 1; k < R; k++) {
      const int at = 2 * j * k * (N / (R * STRIDE));
      if (STRIDE > 1) v[k] = v[k] * Two<float>{twiddles[at], twiddles[at + 1]};
    }
    if (INVERSE) butterfly<R>(v);
    UNROLL for (int k = 0; k < R; k++) put(data, first + k * STRIDE, t.column, w, v[k]);
  }
  team_barrier();
}

// Each wants a barrier before it, and ends with one.
template <int A, int B, int C, int W> FN void forward(Tile data, const SHARED float* twiddles, Worker w) {
  stage<A * B * C, A, B * C, W, false>(data, twiddles, w);
  stage<A * B * C, B, C, W, false>(data, twiddles, w);
  stage<A * B * C, C, 1, W, false>(data, twiddles, w);
}
template <int A, int B, int C, int W> FN void backward(Tile data, const SHARED float* twiddles, Worker w) {
  stage<A * B * C, C, 1, W, true>(data, twiddles, w);
  stage<A * B * C, B, C, W, true>(data, twiddles, w);
  stage<A * B * C, A, B * C, W, true>(data, twiddles, w);
}

// A run is the consecutive points along z that one lane loads or adds at once. An atom's ORDER points
// lie within ROWS aligned rows of four, which SHARE neighbouring lanes divide among them.
//
// On a GPU a run is one row, so the lanes of an atom meet the same sectors of the cache. On the host
// it is all the rows, in one vector, and the lanes take turns.
#if ON_HOST

#define SHARE 1
#define RUN (4 * ROWS)
#define EACH_OWN_LANE for (int l = 0; l < LANES; l++)
typedef float Run __attribute__((vector_size(4 * RUN), aligned(4)));
FN float own(const vfloat& x, int l) { return ((const float*)&x)[l]; }
FN int own(const vint& x, int l) { return ((const int*)&x)[l]; }
FN Run own_run(const vfloat* values, int l) {
  Run run;
  UNROLL for (int k = 0; k < RUN; k++) run[k] = own(values[k], l);
  return run;
}
FN Run load_run(const float* mesh, int index) { return *(const Run*)(mesh + 4l * index); }
FN void add_run(float* mesh, int index, Run run) { *(Run*)(mesh + 4l * index) += run; }
FN float atom_sum(Run run) {
  quad sum = {};
  UNROLL for (int k = 0; k < RUN; k += 4) sum += quad{run[k], run[k + 1], run[k + 2], run[k + 3]};
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

#else

#define SHARE ROWS
#define RUN 4
#define EACH_OWN_LANE for (int l = 0; l < 1; l++)
typedef row Run;
FN Run operator+(Run a, Run b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
FN Run operator*(Run a, Run b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
FN Run operator*(Run a, float s) { return {a.x * s, a.y * s, a.z * s, a.w * s}; }
FN float own(float x, int) { return x; }
FN int own(int x, int) { return x; }
FN Run own_run(const LOCAL float* values, int) { return {values[0], values[1], values[2], values[3]}; }
FN Run load_run(const DEVICE float* mesh, int index) { return load_row(mesh, index); }
FN void add_run(DEVICE float* mesh, int index, Run run) { add_row(mesh, index, run); }
FN float atom_sum(Run run) {
  float sum = (run.x + run.z) + (run.y + run.w);
  UNROLL for (int bit = 1; bit < SHARE; bit *= 2) sum += swap_lanes(sum, bit);
  return sum;
}

#endif

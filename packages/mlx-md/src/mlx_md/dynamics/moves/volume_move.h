// What both kernels of a volume move read. barostat.py makes the arrays.
//
// The random numbers: which kind of move, its size in [-1, 1], and the log of a uniform number. Then
// that kind's direction: how much of the size goes to the log of each axis's length, and to each shear.
enum { KIND, SIZE, LOG_UNIFORM, STRETCH, SHEAR = STRETCH + 3, POWER = SHEAR + 3 };

// The history has a row for each kind: the log of its amplitude, its trials, and those accepted.
#define KINDS 6

FN float move_size(const DEVICE float* drawn, const DEVICE float* history) {
  return exp(history[4 * to_int(drawn[KIND])]) * drawn[SIZE];
}

// e^x - 1, for the small x of a move.
FN float growth_of(float x) { return x * (1.f + x * (1.f / 2 + x * (1.f / 6 + x * (1.f / 24)))); }

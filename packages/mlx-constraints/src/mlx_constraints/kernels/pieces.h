// The pieces of a large component, as _pieces.py cuts them, estimate its impulses side by side. The
// component's own team starts from those, and seldom needs a further pass.

// A piece solves in place, on its own copies of the atoms in `result`.
FN void copy_vectors(const LOCAL Worker& w, const LOCAL Problem& p, const LOCAL Bin& bin, const DEVICE int* originals) {
  const int stage = bin.starts[FIRST_PUSH];
  EACH_SPAN(at, w, bin.stages[stage], bin.stages[stage + 1]) {
    const vint atom = load(bin.targets + at, w.lane);
    scatter_rows(p.result, atom, gather_rows(p.vectors, gather(originals, max(atom, vint(0)))), atom >= 0);
  }
  memory_barrier();
}

FN void clear_estimates(const LOCAL Worker& w, const LOCAL Bin& bin) {
  EACH_SPAN(at, w, bin.begin, bin.end) store(bin.estimates + at, w.lane, vfloat(0.f), at + w.lane < bin.end);
}

template <class P> FN void add_to_estimates(const LOCAL Worker& w, const LOCAL Bin& bin, P y) {
  EACH_SPAN(at, w, bin.begin, bin.end) {
    const vfloat impulse = load(y + (at - bin.begin), w.lane) * load(bin.values + at, w.lane);
    store(bin.estimates + at, w.lane, load(bin.estimates + at, w.lane) + impulse, at + w.lane < bin.end);
  }
}

// Leaves y as a solve would.
template <class P> FN void take_estimates(const LOCAL Worker& w, const LOCAL Bin& bin, P y) {
  EACH_SPAN(at, w, bin.begin, bin.end) {
    const vint place = load(bin.in_pieces + at, w.lane);
    const vfloat impulse = where(place >= 0, gather(bin.estimates, max(place, vint(0))), vfloat(0.f));
    store(y + (at - bin.begin), w.lane, over_pivot(impulse, load(bin.values + at, w.lane)), at + w.lane < bin.end);
  }
  memory_barrier();
}

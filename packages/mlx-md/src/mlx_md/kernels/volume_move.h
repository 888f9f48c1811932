// A proposal holds each axis's share of the move, at 4 which kind it is, at 6 its size in [-1, 1],
// and at 7 the log of a uniform number. A row of the tally starts with the log of a kind's amplitude.
FN int move_kind(const DEVICE float* proposal) { return to_int(proposal[4]); }

// The change of ln V.
FN float move_growth(const DEVICE float* proposal, const DEVICE float* tally) {
  return exp(tally[4 * move_kind(proposal)]) * proposal[6];
}

// As `append`, where the next `room` words are ours and hold nothing yet. A CPU may then store a
// whole vector, which is faster than a part of one.
FN void append_within(int room, DEVICE int* p, vint lane, vint x, vbool keep, int bits) {
  if (ON_HOST && room >= LANES) append_loosely(p, lane, x, keep, bits);
  else append(p, lane, x, keep, bits);
}

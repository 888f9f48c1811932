// The entries of a block that one group takes. Few blocks would leave most of a GPU idle, so each
// has 2^halvings groups, which take consecutive runs of its entries. Each adds to the block's sums.
struct Share {
  int block;
  bool first;         // of the block's groups: it adds what the block has only once
  bool fitted;        // whether the list had room for the block
  int masked, count;  // its entries that have masks, which come first, and all
  int masks, right;   // where those start in `entries`
};

FN Share share_of(int group, int halvings, const DEVICE int* blocks) {
  const int block = group >> halvings, part = group - (block << halvings);
  const int start = blocks[4 * block], masked = blocks[4 * block + 1], count = max(blocks[4 * block + 2], 0);
  const int length = ((count >> halvings) / LANES + 1) * LANES, skipped = min(part * length, count);
  return {block, part == 0, blocks[4 * block + 2] >= 0, min(max(masked - skipped, 0), length),
          min(count - skipped, length), start + skipped, start + masked + skipped};
}

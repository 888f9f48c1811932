// Statements of a kernel, which find the entries of its `group`. Few blocks would leave most of a GPU
// idle, so each has 2^halvings groups. All add to the block's sums, and the first adds what it has once.
//
// Each takes a run of entries. With IN_TURNS they take strips of LANES in turn, which needs more
// registers, but shares out the near atoms, for which a long function may take longer.
  const int block = group >> halvings, first = BLOCK * block, part = group - (block << halvings);
  const int all_masked = blocks[4 * block + 1], all_entries = blocks[4 * block + 2];
  const int length = IN_TURNS ? LANES : ((all_entries >> halvings) / LANES + 1) * LANES;
  const int skipped = min(part * length, max(all_entries, 0)), stride = IN_TURNS ? LANES << halvings : LANES;
  const int masked = all_masked - skipped, count = min(all_entries - skipped, IN_TURNS ? all_entries : length);
  const bool leads = part == 0;
  if (IN_TURNS && !leads && count <= 0) return;
  const DEVICE int* masks = entries + blocks[4 * block] + skipped;
  const DEVICE int* right = masks + all_masked;

// Statements of a kernel, which find the entries of its `group`. Few blocks would leave most of a GPU
// idle, so each has 2^halvings groups. They take strips of LANES entries in turn, as near atoms come
// together and may cost more. All add to the block's sums, and the first adds what it has only once.
  const int block = group >> halvings, first = BLOCK * block, count = blocks[4 * block + 2];
  const int first_entry = LANES * (group - (block << halvings)), stride = LANES << halvings;
  const bool leads = first_entry == 0;
  if (!leads && first_entry >= count) return;
  const int masked = blocks[4 * block + 1];
  const DEVICE int* masks = entries + blocks[4 * block];
  const DEVICE int* right = masks + masked;

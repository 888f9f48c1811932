// Puts the atoms in the order of their keys, and notes where each structure starts. One item owns one slot.
KERNEL pack(Item slot, IN(int) order, IN(int) keys, IN(float) rows, OUT(int) sorted_keys, OUT(float) slots,
            OUT(int) starts, int atoms, int sets, int structures, int keys_each) {
  const int atom = order[slot], structure = keys[atom] / keys_each;
  sorted_keys[slot] = keys[atom];
  for (int k = 0; k < sets; k++) store_row(slots, k * atoms + slot, load_row(rows, k * atoms + atom));
  for (int s = slot == 0 ? 0 : keys[order[max(slot - 1, 0)]] / keys_each + 1; s <= structure; s++) starts[s] = slot;
  if (slot == atoms - 1)
    for (int s = structure + 1; s <= structures; s++) starts[s] = atoms;
}

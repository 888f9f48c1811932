// `binning` is the count of atoms in each cell, and then these words for each atom: its cell (-1 minus
// that if the atom is lost), its rank in the cell, and the bits of the three floats of its image.
enum { CELL, RANK, IMAGE, BINNING_WORDS = 5 };

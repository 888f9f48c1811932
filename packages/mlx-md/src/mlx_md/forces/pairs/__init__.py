"""Forces between pairs of atoms that are written as expressions."""

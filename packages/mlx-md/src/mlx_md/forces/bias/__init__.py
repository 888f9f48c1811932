"""Wells and a grid along distances, angles and dihedrals between groups of atoms."""

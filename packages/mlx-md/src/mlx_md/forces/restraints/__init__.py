"""Restraints on positions, dihedrals and distances."""

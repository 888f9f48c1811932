"""Comparisons of energies and forces with the programs that own the file formats."""

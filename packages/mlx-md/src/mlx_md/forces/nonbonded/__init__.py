"""Lennard-Jones and Coulomb forces: the pairs within the cutoff, and the Ewald mesh."""

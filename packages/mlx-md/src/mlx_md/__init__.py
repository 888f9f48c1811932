"""Molecular dynamics on MLX from AMBER, CHARMM, GROMACS and OpenMM files."""

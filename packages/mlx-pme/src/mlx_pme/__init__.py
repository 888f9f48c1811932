"""Particle mesh Ewald electrostatics for MLX, on Metal, CUDA or the CPU."""

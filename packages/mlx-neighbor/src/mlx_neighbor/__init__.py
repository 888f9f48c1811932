"""Neighbor lists for MLX: any cell, on Metal, CUDA or the CPU."""

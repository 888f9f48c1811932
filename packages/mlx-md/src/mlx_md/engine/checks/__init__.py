"""Each kernel of mlx-md against plain MLX, on small made-up systems."""

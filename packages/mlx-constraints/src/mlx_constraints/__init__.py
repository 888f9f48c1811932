"""Distance constraints for MLX: SETTLE, SHAKE and RATTLE on Metal, CUDA or the CPU."""

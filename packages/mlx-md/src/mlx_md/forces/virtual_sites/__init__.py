"""Virtual sites: placing them from their parents, and passing their forces back."""

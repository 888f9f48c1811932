"""What a step is made of: the state, its parts, integrators, moves and the minimizer."""

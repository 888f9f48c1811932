"""Moves, which act on the state every so many steps."""

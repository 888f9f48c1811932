"""The machinery behind a Simulation. Nothing here is public."""

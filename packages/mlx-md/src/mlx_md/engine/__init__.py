"""The loop behind a Simulation and an Ensemble, with its lists and its checks."""

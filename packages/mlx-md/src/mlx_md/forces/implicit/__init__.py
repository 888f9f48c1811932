"""Implicit solvent: generalized Born in general, and its named models."""

"""Harmonic position restraints."""

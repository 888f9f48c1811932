"""From a deposited structure to one that a force field can be applied to. See docs/preparing.md.

PDBFixer places heavy atoms, and OpenMM's Modeller hydrogens, sites, water and ions. The code here
decides what to ask of them, checks what they return, and says what has changed.
"""

"""The nonbonded forces of a system with decoupled molecules, and its energy in other states."""

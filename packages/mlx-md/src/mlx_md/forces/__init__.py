"""The forces: their interface, the force field that sums them, and a folder for each kind."""

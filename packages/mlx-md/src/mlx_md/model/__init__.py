"""What a system is built from, in NumPy alone: checked arrays, units, boxes and names."""

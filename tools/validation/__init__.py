"""What tools/validate.py runs. docs/validation.md gives the method."""

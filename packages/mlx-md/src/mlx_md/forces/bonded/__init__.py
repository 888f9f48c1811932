"""The terms that act within molecules."""

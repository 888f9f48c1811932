"""What is written or shown while a simulation runs, for Python programs and the command alike."""

"""Large input files, for benchmark_reading.py."""

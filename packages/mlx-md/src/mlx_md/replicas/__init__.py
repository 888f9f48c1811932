"""Many copies of one system: independent, or exchanging temperatures. See docs/replicas.md."""

"""The whole Ewald sum of a batch of structures, with its first and second derivatives."""

"""Forces whose energies users write as expressions. docs/expressions.md describes them."""

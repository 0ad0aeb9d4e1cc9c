"""Column types, and how cells become the numbers that a model gets."""
